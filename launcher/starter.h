#pragma once

#include <string>
#include <vector>

#include "launcher/allocation.h"
#include "launcher/child_process.h"
#include "launcher/hosts.h"

namespace lockstep::launcher {

/// What starts processes on a job's hosts.
enum class Starter { kLocalMpirun, kMpirunOverSsh, kSrun };

/// Where and how processes start.
struct Site {
  Starter starter = Starter::kLocalMpirun;
  /// Ranks are numbered in its order.
  Hosts placement;
  /// A directory on this host that outlives the command.
  std::string scratch;
  /// Even when a trial's starter is killed, it leaves nothing on this host outside `scratch`.
  bool is_trial = false;
  /// For srun.
  Allocation allocation;

  /// Whether every process starts on the launcher's own host.
  bool is_this_host() const {
    return starter == Starter::kLocalMpirun ||
           (starter == Starter::kSrun && placement.size() == 1 &&
            placement[0].name == allocation.own_node);
  }
};

struct StartRequest {
  /// It passes through the starter's own parsing, so it must hold nothing from the user.
  std::vector<std::string> program;
  /// NAME=value for every rank, or empty.
  std::string variable;
  bool needs_mpi = false;
  bool needs_gpus = true;
};

Command start_command(const Site& site, const StartRequest& request);

}  // namespace lockstep::launcher
