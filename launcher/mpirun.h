#pragma once

#include <string>
#include <vector>

#include "launcher/child_process.h"

namespace lockstep::launcher {

/// The mpirun command that starts `ranks` copies of `program` on this host. Open MPI keeps its
/// files in `scratch`, because a killed mpirun leaves them behind.
Command mpirun_command(int ranks, const std::vector<std::string>& program,
                       const std::string& scratch);

}  // namespace lockstep::launcher
