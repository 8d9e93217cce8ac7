#pragma once

#include <gflags/gflags_declare.h>

#include <string>
#include <vector>

#include "config/command_line.h"

DECLARE_string(encoding);

namespace lockstep::commands {

enum class Command { kTrain, kInit, kEval, kPredict };

/// `words` are the program's arguments. Training has no word of its own.
Command command_of(const std::vector<std::string>& words);

/// Parses what follows the command's word. Throws an InputError for a misspelt command, or a flag
/// that belongs to another.
config::CommandLine parse_command(const std::vector<std::string>& words);

}  // namespace lockstep::commands
