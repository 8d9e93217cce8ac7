#include "launcher/flags.h"

#include <gflags/gflags.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <functional>
#include <span>

#include "base/error.h"
#include "base/file_system.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "config/run_options.h"
#include "config/validate.h"
#include "launcher/hosts/slurm.h"
#include "launcher/process/child_process.h"
#include "run/stop_signal.h"

DEFINE_string(trainer, "",
              "A trainer of your own, built on Lockstep's library: a path, or a name in PATH. "
              "Default: the `trainer` beside the launcher.");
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
DEFINE_int32(max_restarts, 5, "Gives up after this many restarts without a new checkpoint.");
DEFINE_double(
    hang_timeout, 300,
    "Seconds that a rank may be frozen or out of reach, or the job make no progress, "
    "before it is restarted. `doctor` waits this long, or else 60 s, for each round of checks.");
DEFINE_double(grace, 600, "Seconds that the job has to save after a stop signal.");
DEFINE_string(stop_signal, "",
              "What asks the program after -- to save and stop. Default: the signal that the "
              "launcher got, or SIGTERM after a failure.");
DECLARE_string(run_dir);

namespace lockstep::launcher {
namespace {

/// Asks `trainer` about this host, since the launcher links no CUDA. Throws a RuntimeError.
int count_gpus(const std::string& trainer, Seconds patience = Seconds(120)) {
  try {
    return static_cast<int>(output_lines({trainer, "--probe"}, patience).size());
  } catch (const Error& error) {
    if (error.code() == ExitCode::kStopped) throw;
    throw RuntimeError("cannot count the GPUs, so pass --nproc: {}", error.what());
  }
}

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

/// Where the flags, or else a Slurm allocation, put the ranks. `local_gpus` is called only if
/// nothing else says how many there are. Throws an InputError.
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

bool is_launcher_flag(const std::string& name) {
  const std::string source = gflags::GetCommandLineFlagInfoOrDie(name.c_str()).filename;
  return base_name(parent_path(source)) == "launcher";
}

Seconds read_hang_timeout() {
  if (!(FLAGS_hang_timeout >= 1)) throw InputError("--hang_timeout must be at least 1");
  return Seconds(FLAGS_hang_timeout);
}

void check_limits() {
  if (!(FLAGS_grace >= 0)) throw InputError("--grace must be at least 0");
  if (FLAGS_max_restarts < 0) throw InputError("--max_restarts must be at least 0");
}

/// A hostfile's slots beyond the lanes are spares, so adding a host never makes a job invalid.
void leave_spares(int lanes, HostOptions& hosts) {
  if (hosts.hostfile.empty() || hosts.most_ranks || lanes == 0) return;
  hosts.most_ranks = std::max(lanes, hosts.fewest_ranks.value_or(0));
}

JobSpec read_trainer_job(const config::CommandLine& line) {
  if (config::is_given(line, "stop_signal"))
    throw InputError("--stop_signal is for a program after --");
  if (!config::is_given(line, "config") && !line.arguments.empty()) {
    throw InputError(
        "--config is missing. For another program, write `-- {}`; the only commands are `doctor` "
        "and `status`",
        line.arguments[0]);
  }
  const config::Invocation invocation = config::read_invocation(line);
  const std::string trainer = find_trainer(line);
  const bool may_use_gpus = invocation.options.device != config::DeviceChoice::kCpu;
  JobSpec job{.words = {trainer},
              .is_trainer = true,
              .is_dry_run = invocation.options.dry_run,
              .config_text = invocation.config_text,
              .run_dir = invocation.options.run_dir,
              .hosts = read_host_options(line, may_use_gpus,
                                         [&] { return may_use_gpus ? count_gpus(trainer) : 0; }),
              .stop_signal = SIGUSR1};
  // A rank cannot tell a long wait from a hang, and the launcher can. A flag given later wins.
  job.words.emplace_back("--collective_timeout=86400");
  for (const auto& [name, value] : line.flags) {
    if (!is_launcher_flag(name)) job.words.push_back(fmt::format("--{}={}", name, value));
  }
  job.words.insert(job.words.end(), line.arguments.begin(), line.arguments.end());
  // Ranks write to a pipe, and cannot tell that a terminal is behind it.
  if (::isatty(STDERR_FILENO) != 0) job.variables.emplace_back("LOCKSTEP_TERMINAL=1");

  const int lanes = invocation.config.job.train().lanes();
  leave_spares(lanes, job.hosts);
  if (job.hosts.fewest_ranks && lanes == 0) {
    log::warn("without train.lanes, a change in the number of ranks changes how sums round");
  }
  return job;
}

/// Of `python train.py`, it is the script that tells one job from another.
std::string default_run_dir(const std::vector<std::string>& program) {
  for (const std::string& word : std::span(program).subspan(1)) {
    if (word.ends_with(".py") || word.ends_with(".sh")) return join_path("runs", base_name(word));
  }
  return join_path("runs", base_name(program[0]));
}

std::optional<int> read_stop_signal(const config::CommandLine& line) {
  if (!config::is_given(line, "stop_signal")) return std::nullopt;
  const std::optional<int> signal = parse_signal(FLAGS_stop_signal);
  if (!signal || *signal == SIGKILL || *signal == SIGSTOP) {
    throw InputError("--stop_signal takes a signal such as SIGUSR1, not {}",
                     quote(FLAGS_stop_signal));
  }
  return signal;
}

JobSpec read_program_job(const config::CommandLine& line, const std::vector<std::string>& program) {
  if (program.empty()) throw InputError("a program must follow --");
  if (config::is_given(line, "trainer")) {
    throw InputError("--trainer and a program after -- both say what to run; give one of them");
  }
  for (const config::CommandLine::Flag& flag : line.flags) {
    if (flag.name == "run_dir" || is_launcher_flag(flag.name)) continue;
    throw InputError("--{} is for the trainer, and not for a program after --", flag.name);
  }
  if (!line.arguments.empty()) throw InputError("{} belongs after --", quote(line.arguments[0]));
  if (config::is_given(line, "run_dir") && FLAGS_run_dir.empty())
    throw InputError("--run_dir is empty");
  const std::optional<int> signal = read_stop_signal(line);
  JobSpec job{.words = program,
              .run_dir = FLAGS_run_dir.empty() ? default_run_dir(program) : FLAGS_run_dir,
              .hosts = read_host_options(line, /*may_use_gpus=*/true,
                                         [&] { return count_gpus(find_trainer(line)); }),
              .stop_signal = signal};
  // As torchrun does.
  const auto set_default = [&](const char* name) {
    job.variables.push_back(fmt::format("{}={}", name, environment(name).value_or("1")));
  };
  set_default("PYTHONUNBUFFERED");
  set_default("TORCH_NCCL_ASYNC_ERROR_HANDLING");
  if (total_slots(job.hosts.hosts) > 1) set_default("OMP_NUM_THREADS");
  return job;
}

/// The doctor takes the flags that say where a job would run, and on what.
void refuse_flags_of_no_bearing(const config::CommandLine& line) {
  constexpr std::array kTaken = {
      "config", "run_dir",   "trainer",  "device",  "share_gpu", "allow_mixed_hardware",
      "nproc",  "min_nproc", "hostfile", "address", "export",    "hang_timeout"};
  for (const config::CommandLine::Flag& flag : line.flags) {
    if (std::ranges::count(kTaken, flag.name) > 0) continue;
    throw InputError("--{} has no bearing on what `launcher doctor` checks; leave it out",
                     flag.name);
  }
}

}  // namespace

std::string find_trainer(const config::CommandLine& line) {
  if (!config::is_given(line, "trainer")) {
    return join_path(parent_path(executable_path()), "trainer");
  }
  try {
    return find_program(FLAGS_trainer);
  } catch (const InputError& error) {
    throw InputError("--trainer: {}", error.what());
  }
}

JobSpec read_job(const config::CommandLine& line,
                 const std::optional<std::vector<std::string>>& program) {
  check_limits();
  JobSpec job = program ? read_program_job(line, *program) : read_trainer_job(line);
  job.max_restarts = FLAGS_max_restarts;
  job.hang_timeout = read_hang_timeout();
  job.grace = Seconds(FLAGS_grace);
  return job;
}

Setup read_setup(const config::CommandLine& line) {
  const bool has_config = config::is_given(line, "config");
  refuse_flags_of_no_bearing(line);
  if (!has_config && !line.arguments.empty()) {
    throw InputError("`launcher doctor` takes {} only with --config", quote(line.arguments[0]));
  }
  config::RunOptions options = config::read_run_options(line);
  std::optional<config::LoadedJob> job;
  if (has_config) {
    config::Invocation invocation = config::read_invocation(line);
    options = std::move(invocation.options);
    job = std::move(invocation.config);
  }
  Setup setup{.trainer = find_trainer(line),
              .run_dir = options.run_dir.empty() ? "runs" : options.run_dir,
              .device = options.device,
              .share_gpu = options.share_gpu,
              .allow_mixed_hardware = options.allow_mixed_hardware};
  if (config::is_given(line, "hang_timeout")) setup.patience = read_hang_timeout();
  const bool may_use_gpus = options.device != config::DeviceChoice::kCpu;
  setup.hosts = read_host_options(line, may_use_gpus, [&] {
    constexpr int kFewestForASum = 2;
    if (!may_use_gpus) return kFewestForASum;
    try {
      const int gpus = count_gpus(setup.trainer, setup.patience);
      return gpus > 0 ? gpus : kFewestForASum;
    } catch (const RuntimeError&) {
      return kFewestForASum;  // What ails the trainer will be a finding.
    }
  });
  if (!job) return setup;
  leave_spares(job->job.train().lanes(), setup.hosts);
  if (config::is_given(line, "nproc"))
    config::check_lanes(*job, setup.hosts.most_ranks.value_or(0));
  return setup;
}

}  // namespace lockstep::launcher
