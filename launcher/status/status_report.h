#pragma once

#include <optional>
#include <string>

#include "launcher/supervise/history.pb.h"
#include "launcher/supervise/journal.h"
#include "run/run_status.h"

namespace lockstep::launcher {

/// Where the time under a launcher went.
struct TimeBudget {
  double total = 0;
  /// On steps that the run still stands on, and on those that were lost and had to be done again.
  double kept_steps = 0;
  double lost_steps = 0;
  /// From an attempt's failure or the launcher's start to the next first step.
  double starting = 0;

  double goodput() const { return kept_steps / total; }
};

/// The steps of one attempt count as equally long. Empty if no attempt has reported a step.
std::optional<TimeBudget> time_budget(const History& history, bool is_running);

/// What `launcher status` prints. `is_alive` says whether a job holds the run directory.
std::string status_report(const RunStatus& status, const History& history, bool is_alive);

/// Throws an InputError if the directory holds no run.
std::string status_report(const RunDirectory& run);

}  // namespace lockstep::launcher
