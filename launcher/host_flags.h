#pragma once

#include <functional>

#include "config/command_line.h"
#include "launcher/hosts/host_pool.h"
#include "launcher/torchrun_flags.h"

namespace lockstep::launcher {

/// Where the flags, or else a Slurm allocation, put the ranks. `local_gpus` is called only if
/// nothing else says how many there are. Throws an InputError.
HostOptions read_host_options(const config::CommandLine& line, const Arguments& arguments,
                              bool may_use_gpus, const std::function<int()>& local_gpus);

}  // namespace lockstep::launcher
