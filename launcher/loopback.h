#pragma once

#include <optional>

#include "launcher/child_process.h"

// Two servers of a job listen on every interface even if it has one host, and no setting binds
// them to one address: mpirun's for its daemons, in Open MPI 4.1 and 5.0, and PyTorch's store at
// MASTER_PORT. So their processes are given a library, through LD_PRELOAD, whose bind() takes
// "every address" for the loopback address.

namespace lockstep::launcher {

/// Makes the command and its children listen on loopback only: at `port`, or else at every port.
/// They must not outlive this process.
void confine_to_loopback(Command& command, std::optional<int> port = std::nullopt);

/// For a process that such a command has started: frees its own children.
void lift_confinement();

}  // namespace lockstep::launcher
