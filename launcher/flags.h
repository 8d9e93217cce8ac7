#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/command_line.h"
#include "launcher/doctor/doctor.h"
#include "launcher/supervise/attempt_watch.h"

// The launcher's flags, checked and turned into what each of its commands needs.

namespace lockstep::launcher {

/// The absolute path of --trainer, or else of the `trainer` beside this program. Throws an
/// InputError if --trainer cannot be run.
std::string find_trainer(const config::CommandLine& line);

/// The job that a command line asks for: `program`, if there is one, or else the trainer. Throws an
/// InputError.
JobSpec read_job(const config::CommandLine& line,
                 const std::optional<std::vector<std::string>>& program);

/// What `launcher doctor` is asked about. Throws an InputError.
Setup read_setup(const config::CommandLine& line);

}  // namespace lockstep::launcher
