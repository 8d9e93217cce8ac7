#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>
#include "base/clock.h"
#include "config/command_line.h"
#include "launcher/doctor/doctor.h"
#include "launcher/hosts/host_pool.h"
#include "launcher/supervise/attempt_watch.h"

namespace lockstep::launcher {

/// The absolute path of --trainer, or else of the `trainer` beside this program. Throws an
/// InputError if --trainer cannot be run.
std::string find_trainer(const config::CommandLine& line);

/// Asks `trainer` about this host, since the launcher links no CUDA. Throws a RuntimeError.
int count_gpus(const std::string& trainer, Seconds patience = Seconds(120));

/// Where the flags, or else a Slurm allocation, put the ranks. `local_gpus` is called only if
/// nothing else says how many there are. Throws an InputError.
HostOptions read_host_options(const config::CommandLine& line, bool may_use_gpus,
                              const std::function<int()>& local_gpus);

/// The job that a command line asks for: `program`, if there is one, or else the trainer. Throws an
/// InputError.
Job read_job(const config::CommandLine& line,
             const std::optional<std::vector<std::string>>& program);

/// What `launcher doctor` is asked about. Throws an InputError.
Setup read_setup(const config::CommandLine& line);

}  // namespace lockstep::launcher
