#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "launcher/host_pool.h"

namespace lockstep::launcher {

/// What to run, where, and with how much patience.
struct Job {
  /// Each rank's command.
  std::vector<std::string> words;
  /// NAME=value for every rank.
  std::vector<std::string> variables;
  /// The trainer keeps status.json up to date by itself, and saves when it is asked to stop.
  bool is_trainer = false;
  /// It gets one attempt, and the launcher keeps its records out of `run_dir`.
  bool is_dry_run = false;
  /// The trainer's config as it was at launch. Restarts use this, whatever becomes of the file.
  std::string config_text;
  std::string run_dir;

  HostOptions hosts;

  /// What asks a rank to stop. Empty for the signal that the launcher got, or else SIGTERM.
  std::optional<int> stop_signal;
  int max_restarts = 0;
  Seconds hang_timeout{0};
  Seconds grace{0};
};

}  // namespace lockstep::launcher
