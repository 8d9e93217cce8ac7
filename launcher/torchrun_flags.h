#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/supervise/attempt_watch.h"

// The launcher in torchrun's place: its command line, and what its flags mean here.

namespace lockstep::launcher {

/// Values by name, such as "nproc-per-node". A switch has an empty one.
using TorchrunFlags = std::map<std::string, std::string>;

/// The launcher's words, by whom they are for.
struct Arguments {
  /// Commands, overrides, and the flags that gflags knows.
  std::vector<std::string> own;
  TorchrunFlags torchrun;
  /// What follows `--`, or else a script and all that follows it.
  std::optional<std::vector<std::string>> program;
  bool is_script = false;
};

/// A script also gets the flags that variables such as PET_NNODES give. Throws an InputError, which
/// names our way, for a flag of torchrun's that cannot be honoured.
Arguments split_arguments(std::vector<std::string> words);

std::optional<std::string> value_of(const TorchrunFlags& flags, const std::string& name);

/// PYTHON_EXEC, as for torchrun; or else the one that the wheel is installed for; or else python3.
std::string python_program();

/// Each rank's command for `arguments.program`. Throws an InputError if the script is missing.
std::vector<std::string> program_command(const Arguments& arguments);

/// Takes all but the flags that place ranks. The job's run directory and hosts must be set. Throws
/// an InputError.
void apply_torchrun_flags(const TorchrunFlags& flags, JobSpec& job);

}  // namespace lockstep::launcher
