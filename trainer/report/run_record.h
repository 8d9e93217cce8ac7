#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include "base/clock.h"
#include "comm/world.h"
#include "config/job.pb.h"
#include "run/run_directory.h"
#include "run/run_status.h"
#include "trainer/report/metrics_log.h"
#include "trainer/report/tensorboard.h"

namespace lockstep::job {

struct StepOutcome {
  /// The mean over the global batch, in the label's units.
  double loss = 0;
  double learning_rate = 0;
  /// For a language model, tokens.
  int64_t examples = 0;
};

/// The metrics of the weights after a step.
struct Score {
  int64_t step = 0;
  Metrics metrics;
};

/// A run's losses and metrics over its steps, in metrics.jsonl and for TensorBoard.
class MetricWriters {
 public:
  /// Drops what earlier attempts wrote after `steps_done`, and that step's evaluation too if it is
  /// due again. `unit` is what a step's `examples` counts: "examples" or "tokens".
  MetricWriters(FileSystem& files, const RunDirectory& run, int64_t steps_done,
                std::string_view unit, bool is_evaluation_due);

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

/// What one attempt writes to the run directory besides checkpoints and the model. Rank 0 does the
/// writing.
class RunRecord {
 public:
  /// The attempt must be the directory's current one. Collective.
  RunRecord(FileSystem& files, comm::World& world, RunDirectory directory);

  const RunDirectory& directory() const { return directory_; }
  /// Whether the attempt before this one finished the run at `step`.
  bool was_finished_at(int64_t step) const;

  /// Declares the run to be running from `steps_done` on. Until then, what earlier attempts wrote
  /// is left as it is. Collective.
  void begin(const config::Job& job, int64_t steps_done, int64_t total_steps, const Score& score,
             bool is_evaluation_due);

  /// Null on ranks other than 0, and before `begin`.
  MetricWriters* curves() { return curves_ ? &*curves_ : nullptr; }

  /// Reaches status.json within a few seconds.
  void note_progress(int64_t step, const Score& score);

  /// Collective.
  void end(RunStatus::State state, const std::string& stop_reason = "");
  /// Records an error as far as it can. Any rank may call this alone. Under a launcher, which sees
  /// all ranks and may restart them, it does nothing.
  void fail(const std::string& error) noexcept;

 private:
  void set_progress(int64_t step, const Score& score);
  void write_status();

  FileSystem& files_;
  comm::World& world_;
  RunDirectory directory_;
  std::optional<RunStatus> previous_;
  RunStatus status_;
  bool begun_ = false;
  std::optional<MetricWriters> curves_;
  Stopwatch since_status_written_;
};

}  // namespace lockstep::job
