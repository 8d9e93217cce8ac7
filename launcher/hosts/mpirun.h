#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/hosts/hosts.h"
#include "launcher/process/child_process.h"

// Open MPI's mpirun: finding it, its command lines, and keeping its ports off the network.

namespace lockstep::launcher {

/// The mpirun that comes first in PATH.
struct Mpirun {
  std::string path;
  /// Such as "Open MPI 4.1.4". Of another MPI's, the first line that it prints.
  std::string version;
};

/// Throws an Error if there is none, or it does not answer within `patience`.
Mpirun find_mpirun(Seconds patience);

/// The mpirun command that starts `ranks` copies of `program` on this host. Open MPI keeps its
/// files in `scratch`, because a killed mpirun leaves them behind.
Command mpirun_command(int ranks, const std::vector<std::string>& program,
                       const std::string& scratch);

/// The same over ssh, with ranks numbered in the order of `placement`. The variable named
/// `exported`, if any, goes to every rank.
Command mpirun_command(const Hosts& placement, const std::vector<std::string>& program,
                       const std::string& exported);

// Two servers of a job listen on every interface even if it has one host, and no setting binds
// them to one address: mpirun's for its daemons, in Open MPI 4.1 and 5.0, and PyTorch's store at
// MASTER_PORT. So their processes are given a library, through LD_PRELOAD, whose bind() takes
// "every address" for the loopback address.

/// Makes the command and its children listen on loopback only: at `port`, or else at every port.
/// They must not outlive this process.
void confine_to_loopback(Command& command, std::optional<int> port = std::nullopt);

/// For a process that such a command has started: frees its own children.
void lift_confinement();

}  // namespace lockstep::launcher
