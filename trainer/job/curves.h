#pragma once

#include "base/clock.h"
#include "base/run_directory.h"
#include "trainer/job/metrics_log.h"
#include "trainer/job/step_outcome.h"
#include "trainer/job/tensorboard_log.h"

namespace lockstep::job {

/// A run's losses and metrics over its steps, in metrics.jsonl and for TensorBoard.
class Curves {
 public:
  /// Drops what earlier attempts wrote after `steps_done`, and that step's evaluation too if it is
  /// due again. `unit` is what a step's `examples` counts: "examples" or "tokens".
  Curves(FileSystem& files, const RunDirectory& run, int64_t steps_done, std::string_view unit,
         bool is_evaluation_due);

  /// Copies the curves whole into `folder`, durably, and under names that TensorBoard passes over.
  /// Once a call has succeeded, another with the same folder does nothing.
  static void set_aside(FileSystem& files, const RunDirectory& run, const std::string& folder);

  /// Call for every step. One that is not logged counts towards the throughput of the next that is.
  void add_step(int64_t step, int64_t epoch, const StepOutcome& outcome, bool is_logged);
  void add_evaluation(int64_t step, int64_t epoch, int64_t examples, const Metrics& metrics);

  /// Call before a checkpoint, so that none outlives the points up to its step. Any thread may.
  void sync();

 private:
  /// The steps since the last logged one, or the last evaluation.
  struct Stretch {
    int64_t examples = 0;
    Stopwatch clock;
  };

  MetricsLog lines_;
  TensorBoardLog events_;
  std::string throughput_name_;
  Stretch stretch_;
};

}  // namespace lockstep::job
