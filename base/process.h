#pragma once

#include <optional>
#include <string>

// What this process can tell about itself and its host.

namespace lockstep {

/// The version and commit of this build.
std::string build_id();

std::string host_name();

/// The absolute path of the running program.
std::string executable_path();

/// Empty if the variable is not set.
std::optional<std::string> environment(const char* name);

/// Sets a variable for libraries and child processes, unless the user has set it.
void set_default_environment(const char* name, const std::string& value);

/// Keeps files from taking the place of a closed stdin, stdout or stderr, where messages would be
/// written into them. Using such a stream still fails. Call it first in main().
void reserve_standard_streams();

}  // namespace lockstep
