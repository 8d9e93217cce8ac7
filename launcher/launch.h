#pragma once

#include <string>
#include <vector>

#include "base/clock.h"
#include "base/error.h"

namespace lockstep::launcher {

/// The `trainer` that sits beside this program.
std::string trainer_path();

/// How many GPUs a trainer on this host can use. It asks one, since the launcher links no CUDA.
int count_gpus();

/// Runs `ranks` copies of the `trainer` command to their end, and returns the job's exit code.
/// A stop signal to this process makes the job save and stop; after `grace` it is killed.
ExitCode launch(int ranks, const std::vector<std::string>& trainer, Seconds grace);

}  // namespace lockstep::launcher
