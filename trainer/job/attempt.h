#pragma once

#include <optional>
#include <string>

#include "config/run_options.h"
#include "trainer/job/hardware.h"
#include "trainer/job/progress_bar.h"
#include "trainer/job/run_record.h"
#include "trainer/job/timeline.h"
#include "trainer/job/training_state.h"

namespace lockstep::job {

/// One process lifetime of a run: it starts the run, resumes it, or finds it finished. All ranks
/// go through it side by side.
class Attempt {
 public:
  /// The arguments must outlive it.
  Attempt(comm::World& world, const config::Invocation& invocation, FileSystem& files);

  /// Returns kFinished or kStopped. Anything else is thrown, after status.json has recorded it.
  ExitCode run();

 private:
  /// What the ranks have agreed to do before the next step.
  struct Decision {
    bool save_is_due = false;
    /// Empty to go on.
    std::string stop_reason;
  };

  /// Returns whether there is nothing left to do.
  bool load_or_start();
  bool has_sound_model() const;
  ExitCode train();
  void take_step();
  Decision decide();
  void evaluate(int64_t epoch);
  void save();
  void report_profile() const;
  void print_result() const;

  comm::World& world_;
  const config::Invocation& invocation_;
  const config::Job& job_;
  FileSystem& files_;
  Hardware hardware_;
  Execution execution_;
  RunRecord record_;
  checkpoint::Store store_;
  std::unique_ptr<TrainingState> state_;
  std::unique_ptr<ProgressBar> progress_;
  /// The step of the newest checkpoint in this run's directory.
  int64_t saved_step_ = 0;
  Stopwatch since_save_;
  std::unique_ptr<Timeline> timeline_;
};

}  // namespace lockstep::job
