#include "launcher/host_flags.h"

#include <gflags/gflags.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "launcher/hosts/slurm.h"
#include "run/supervision.h"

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
  names.insert(names.end(), {"PATH", "LD_LIBRARY_PATH", "PYTHONPATH", kMpiLibraryVariable});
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

/// Of nodes, and of the ranks on one.
constexpr int kHighestCount = 4096;

std::optional<int> count_in(std::string_view text) {
  const std::optional<int64_t> count = parse_integer(text);
  if (!count || *count < 1 || *count > kHighestCount) return std::nullopt;
  return static_cast<int>(*count);
}

int ranks_per_node(const std::string& text, const std::function<int()>& count_gpus) {
  if (const std::optional<int> count = count_in(text)) return *count;
  if (text != "gpu" && text != "cpu" && text != "auto") {
    throw InputError("--nproc-per-node takes a number from 1 to {}, gpu, cpu or auto, not {}",
                     kHighestCount, quote(text));
  }
  if (const int gpus = text == "cpu" ? 0 : count_gpus(); gpus > 0) return gpus;
  if (text == "gpu") throw InputError("--nproc-per-node=gpu, but no GPU is to be found here");
  cpu_set_t cores = {};
  ::sched_getaffinity(0, sizeof(cores), &cores);
  return CPU_COUNT(&cores);
}

struct NodeRange {
  int fewest = 1;
  int most = 1;
};

NodeRange read_nodes(const std::string& text) {
  const std::optional<int> fewest = count_in(text.substr(0, text.find(':')));
  const std::optional<int> most = count_in(text.substr(text.find(':') + 1));
  if (fewest && most && *fewest <= *most) return {*fewest, *most};
  throw InputError("--nnodes takes a number from 1 to {}, or MIN:MAX, not {}", kHighestCount,
                   quote(text));
}

/// As torchrun does, with the same number of ranks on each node, and by default one rank in all.
void place_by_node(const config::CommandLine& line, const TorchrunFlags& flags,
                   const std::function<int()>& local_gpus, HostOptions& options) {
  for (const char* name : {"nproc", "min_nproc"}) {
    if (!config::is_given(line, name)) continue;
    throw InputError(
        "--{} counts the ranks of all hosts, and so cannot go with --nproc-per-node or --nnodes",
        name);
  }
  const bool has_file = !options.hostfile.empty();
  const auto allocation = has_file ? std::nullopt : read_allocation();
  const int each = ranks_per_node(value_of(flags, "nproc-per-node").value_or("1"), [&] {
    return allocation && !allocation->gpus.empty() ? allocation->gpu_slots()[0].slots
                                                   : local_gpus();
  });
  options.slots_of_each = each;
  if (has_file && !flags.contains("nnodes")) return;

  const NodeRange nodes = read_nodes(value_of(flags, "nnodes").value_or("1"));
  const bool fits_here = nodes.most == 1 && allocation && !allocation->own_node.empty();
  if (allocation && !fits_here) {
    options.starter = Starter::kSrun;
    options.allocation = *allocation;
    options.hosts = allocation->tasks;
  } else if (!has_file) {
    options.hosts = {{host_name()}};
  }
  if (nodes.fewest > std::ssize(options.hosts)) {
    throw InputError(
        "--nnodes={} needs more hosts than the {} at hand. One launcher starts the ranks of all "
        "hosts: run it once, and not under srun, in a Slurm job or with --hostfile",
        flags.at("nnodes"), options.hosts.size());
  }
  options.most_ranks = each * nodes.most;
  if (nodes.fewest < nodes.most) options.fewest_ranks = each * nodes.fewest;
}

bool goes_by_node(const config::CommandLine& line, const Arguments& arguments) {
  if (arguments.torchrun.contains("nproc-per-node")) return true;
  // For torchrun, --nproc is short for --nproc-per-node.
  const std::optional<std::string> nodes = value_of(arguments.torchrun, "nnodes");
  if (config::is_given(line, "nproc")) return nodes.value_or("1") != "1";
  return nodes || (arguments.is_script && !config::is_given(line, "hostfile") &&
                   !config::is_given(line, "min_nproc"));
}

}  // namespace

HostOptions read_host_options(const config::CommandLine& line, const Arguments& arguments,
                              bool may_use_gpus, const std::function<int()>& local_gpus) {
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
    options.hosts = options.listed_hosts();
    options.variables = exported_variables(exported);
  }
  if (goes_by_node(line, arguments)) {
    place_by_node(line, arguments.torchrun, local_gpus, options);
    for (Host& host : options.hosts) host.slots = options.slots_of_each.value_or(host.slots);
  } else if (!config::is_given(line, "hostfile")) {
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
