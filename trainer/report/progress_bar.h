#pragma once

#include <cstdint>

#include "base/clock.h"

namespace lockstep::job {

/// Shows how far training is: as a bar on a terminal, and otherwise as a log line now and then.
class ProgressBar {
 public:
  ProgressBar(int64_t steps_done, int64_t total_steps);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void advance(int64_t examples, double loss);

 private:
  bool on_terminal_;
  int64_t first_step_;
  int64_t step_;
  int64_t total_steps_;
  int64_t examples_ = 0;
  Stopwatch since_start_;
  Stopwatch since_shown_;
};

}  // namespace lockstep::job
