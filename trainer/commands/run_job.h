#pragma once

#include <string>
#include <vector>
#include "base/error.h"
#include "comm/world.h"
#include "config/run_options.h"

namespace lockstep::commands {

/// Reads the data and builds the model as the job would, and prints the layers and the memory.
/// Throws what the job would throw, for a refused resume too. It needs no GPU, and writes nothing
/// to the run directory. Collective.
void dry_run(comm::World& world, config::Invocation invocation);

/// Everything that `trainer` does to train, from joining the other ranks to leaving them. `words`
/// are the command line after the program's name. Reports any error once, and returns the exit
/// code. A process may call this only once.
ExitCode run_job(const std::vector<std::string>& words);

}  // namespace lockstep::commands
