#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "launcher/supervise/attempt_watch.h"

namespace lockstep::launcher {

/// Decides whether and when a failed job starts again. Only failures in a row count: a checkpoint
/// beyond all earlier ones forgives those before it.
class RestartPolicy {
 public:
  explicit RestartPolicy(int max_restarts) : max_restarts_(max_restarts) {}

  void note_checkpoint(int64_t step) {
    if (step <= furthest_checkpoint_) return;
    furthest_checkpoint_ = step;
    restarts_in_a_row_ = 0;
    last_traceback_.clear();
  }

  /// Takes each failure's traceback, if any. Returns whether the failure before had the same.
  bool is_repeated(const std::string& traceback) {
    return std::exchange(last_traceback_, traceback) == traceback && !traceback.empty();
  }

  /// How long to wait: nothing, then 1 s, 2 s and so on up to a minute. Empty to give up.
  std::optional<Seconds> after_failure() {
    if (restarts_in_a_row_ >= max_restarts_) return std::nullopt;
    const int earlier = restarts_in_a_row_++;
    return Seconds(earlier == 0 ? 0 : std::min(std::exp2(earlier - 1), 60.0));
  }

 private:
  int max_restarts_;
  int restarts_in_a_row_ = 0;
  int64_t furthest_checkpoint_ = 0;
  std::string last_traceback_;
};

/// Runs attempts of the job until one finishes or stops, or until another is not worth making.
/// Returns kFinished or kStopped, and throws the root cause of anything else. No process of the job
/// is left on a host that can be reached, even if this one is killed.
ExitCode supervise(const JobSpec& job);

}  // namespace lockstep::launcher
