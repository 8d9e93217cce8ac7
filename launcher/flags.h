#pragma once

#include <string>

#include "config/command_line.h"
#include "launcher/doctor/doctor.h"
#include "launcher/supervise/attempt_watch.h"
#include "launcher/torchrun_flags.h"

// The launcher's flags, checked and turned into what each of its commands needs.

namespace lockstep::launcher {

/// The absolute path of --trainer, or else of the `trainer` beside this program. Throws an
/// InputError if --trainer cannot be run.
std::string find_trainer(const config::CommandLine& line);

/// The job that a command line asks for: a script, a program, or else the trainer. `line` is of
/// `arguments.own`. Throws an InputError.
JobSpec read_job(const config::CommandLine& line, const Arguments& arguments);

/// What `launcher doctor` is asked about. Throws an InputError.
Setup read_setup(const config::CommandLine& line, const Arguments& arguments);

}  // namespace lockstep::launcher
