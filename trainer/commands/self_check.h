#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "run/supervision.h"

namespace lockstep::commands {

/// Tries what a job needs of this program, and prints the facts of launcher/doctor/facts.proto. It
/// judges nothing, and writes no file. `words` start with kSelfCheckFlag, and go on with one of
///
///   libraries [flags]      TrainerFacts, without starting MPI
///   collectives [flags]    CollectiveFacts, as one rank of many
ExitCode self_check(const std::vector<std::string>& words);

}  // namespace lockstep::commands
