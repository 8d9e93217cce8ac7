#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/clock.h"
#include "trainer/graph/apply.h"

namespace lockstep::job {

/// Times spans for --profile. On the GPU it waits for each span's kernels, which slows a step down,
/// and marks the span as an NVTX range.
class Timeline final : public Profiler {
 public:
  explicit Timeline(Device device) : device_(device) {}

  void enter(std::string_view name) override;
  void leave() override;

  bool empty() const { return events_.empty(); }
  /// A table of calls and time by name, without the time of the spans inside, largest first.
  std::string summary() const;
  /// The first spans as JSON, for chrome://tracing or Perfetto.
  std::string chrome_trace(int rank) const;

 private:
  static constexpr size_t kMostEvents = 100'000;

  struct Span {
    std::string name;
    double start = 0;
    double duration = 0;
    double inner_duration = 0;
  };
  struct Total {
    int64_t calls = 0;
    double seconds = 0;
  };

  Device device_;
  Stopwatch clock_;
  std::vector<Span> open_;
  std::vector<Span> events_;
  std::map<std::string, Total> totals_;
};

}  // namespace lockstep::job
