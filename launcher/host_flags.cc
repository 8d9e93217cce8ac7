#include "launcher/host_flags.h"

#include <gflags/gflags.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "launcher/slurm_layout.h"

DEFINE_int32(nproc, 0,
             "How many ranks to start. Default: one for each slot of the hostfile or task that a "
             "Slurm job names; else one for each GPU, or 1 on CPUs.");
DEFINE_int32(min_nproc, 0, "Goes on without lost hosts while this many ranks are left.");
DEFINE_string(hostfile, "",
              "Lines of `host slots=N`, reached over ssh. The job follows changes to the file.");
DEFINE_string(address, "", "How the other hosts reach this one. Default: its host name.");
DEFINE_string(export, "",
              "Variables to send to other hosts, besides PATH, LD_LIBRARY_PATH, PYTHONPATH, OMP_* "
              "and NCCL_*.");

namespace lockstep::launcher {
namespace {

std::optional<int> count_if_given(const config::CommandLine& line, std::string_view name,
                                  int value) {
  if (!config::is_given(line, name)) return std::nullopt;
  if (value < 1) throw InputError("--{} must be at least 1", name);
  return value;
}

std::vector<std::string> exported_names(const config::CommandLine& line) {
  std::vector<std::string> names = split_list(config::joined_values(line, "export"));
  for (const std::string& name : names) {
    if (!environment(name.c_str())) throw InputError("--export: {} is not set", quote(name));
  }
  return names;
}

/// ssh passes on no environment. The other starters pass on all of it.
std::vector<std::string> exported_variables(std::vector<std::string> names) {
  names.insert(names.end(), {"PATH", "LD_LIBRARY_PATH", "PYTHONPATH"});
  std::vector<std::string> variables;
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    if (variable.starts_with("OMP_") || variable.starts_with("NCCL_") ||
        std::ranges::count(names, variable.substr(0, variable.find('='))) > 0) {
      variables.push_back(variable);
    }
  }
  return variables;
}

void refuse_flags_for_other_hosts(const config::CommandLine& line) {
  for (const char* name : {"min_nproc", "address"}) {
    if (!config::is_given(line, name)) continue;
    throw InputError(
        "--{} is for several hosts, and this job has only this one; give --hostfile, or leave it "
        "out",
        name);
  }
}

/// Without a hostfile: the nodes of a Slurm allocation, or else this host.
void find_hosts(const std::optional<Allocation>& allocation, const RankWish& wish,
                const std::function<int()>& local_gpus, HostOptions& options) {
  if (allocation && !stays_on_this_host(*allocation, wish)) {
    options.starter = Starter::kSrun;
    options.hosts = choose_slots(*allocation, wish);
    options.allocation = *allocation;
  } else {
    int ranks = wish.ranks ? *wish.ranks : local_gpus();
    // A build without CUDA finds none, though a program after -- would.
    if (ranks == 0 && allocation && wish.may_use_gpus) ranks = total_slots(allocation->gpu_slots());
    options.hosts = {{host_name(), std::max(ranks, 1)}};
  }
  if (!allocation) return;
  const int ranks = total_slots(place(options.hosts, wish.ranks.value_or(INT_MAX)));
  if (const std::string warning = gpu_mismatch(*allocation, wish, ranks); !warning.empty()) {
    log::warn("{}", warning);
  }
}

}  // namespace

HostOptions read_host_options(const config::CommandLine& line, bool may_use_gpus,
                              const std::function<int()>& local_gpus) {
  HostOptions options{.hostfile = FLAGS_hostfile,
                      .most_ranks = count_if_given(line, "nproc", FLAGS_nproc),
                      .fewest_ranks = count_if_given(line, "min_nproc", FLAGS_min_nproc),
                      .address = FLAGS_address.empty() ? host_name() : FLAGS_address};
  if (options.most_ranks && FLAGS_min_nproc > FLAGS_nproc) {
    throw InputError("--min_nproc={} is above --nproc={}", FLAGS_min_nproc, FLAGS_nproc);
  }
  if (config::is_given(line, "address") && FLAGS_address.empty())
    throw InputError("--address is empty");
  const std::vector<std::string> exported = exported_names(line);
  if (config::is_given(line, "hostfile")) {
    options.starter = Starter::kMpirunOverSsh;
    options.hosts = read_hostfile(FLAGS_hostfile);
    options.variables = exported_variables(exported);
  } else {
    const std::optional<Allocation> allocation = read_allocation();
    if (!allocation) refuse_flags_for_other_hosts(line);
    find_hosts(allocation, {options.most_ranks, may_use_gpus}, local_gpus, options);
  }

  const int needed = options.fewest_ranks.value_or(FLAGS_nproc);
  if (needed > total_slots(options.hosts)) {
    throw InputError("--{}={} needs more than there is room for: {}",
                     options.fewest_ranks ? "min_nproc" : "nproc", needed, describe(options.hosts));
  }
  return options;
}

}  // namespace lockstep::launcher
