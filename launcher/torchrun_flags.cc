#include "launcher/torchrun_flags.h"

#include <gflags/gflags.h>

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/file_system.h"
#include "base/process.h"
#include "base/text.h"
#include "launcher/process/channel.h"

namespace lockstep::launcher {
namespace {

struct KnownFlag {
  std::string_view name;
  bool is_switch = false;
  /// For one that is refused: what to do.
  std::string_view our_way;
};

constexpr std::string_view kOneLauncher =
    "one launcher starts the ranks of all hosts. Run it once, and not under srun: in a Slurm job, "
    "or with --hostfile";
constexpr std::string_view kReadTheLogs =
    "the run directory's logs/ has each rank's output, and history.pbtxt each attempt";

constexpr KnownFlag kTorchrunFlags[] = {
    {"nnodes"},
    {"nproc-per-node"},
    {"standalone", true},
    {"module", true},
    {"no-python", true},
    {"run-path", true},
    {"log-dir"},
    {"tee"},
    {"redirects"},
    {"local-ranks-filter"},
    {"role"},
    {"master-addr"},
    {"master-port"},
    {"local-addr"},
    {"node-rank"},
    {"rdzv-backend"},
    {"rdzv-endpoint"},
    {"rdzv-id"},
    {"monitor-interval", false, "ranks are watched five times a second; leave it out"},
    {"start-method", false, "each rank is a new process; leave it out"},
    {"rdzv-conf", false, "--hang_timeout is how long a job waits for its hosts"},
    {"shutdown-timeout", false, "--grace is the time that ranks have to stop"},
    {"exit-barrier-timeout", false, "the launcher waits for every rank; leave it out"},
    {"signals-to-handle", false,
     "SIGINT, SIGTERM, SIGHUP, SIGUSR1 and SIGUSR2 are passed on; see --stop_signal"},
    {"numa-binding", false, "use --no-python with a script that runs numactl by LOCAL_RANK"},
    {"virtual-local-rank", true, "each rank sees all GPUs, and takes its own by LOCAL_RANK"},
    {"log-line-prefix-template", false, "--tee 3 labels each line with --role and the local rank"},
    {"logs-specs", false, kReadTheLogs},
    {"event-log-handler", false, kReadTheLogs},
    {"duplicate-stdout-filters", false, kReadTheLogs},
    {"duplicate-stderr-filters", false, kReadTheLogs}};

std::string replaced(std::string_view text, char from, char to) {
  std::string copy(text);
  std::ranges::replace(copy, from, to);
  return copy;
}

std::string name_in(const std::string& word) {
  const size_t begin = word.starts_with("--") ? 2 : 1;
  return word.substr(begin, word.find('=') - begin);
}

std::optional<gflags::CommandLineFlagInfo> find_own_flag(const std::string& word) {
  gflags::CommandLineFlagInfo info;
  if (!gflags::GetCommandLineFlagInfo(replaced(name_in(word), '-', '_').c_str(), &info)) return {};
  return info;
}

/// As for torchrun, the start of a name will do if no other starts so. Null if there is none.
const KnownFlag* find_torchrun_flag(const std::string& word) {
  static const std::map<std::string, std::string> letters = {
      {"m", "module"}, {"t", "tee"}, {"r", "redirects"}};
  std::string name = replaced(name_in(word), '_', '-');
  if (letters.contains(name)) name = letters.at(name);
  const auto fits = [&](const KnownFlag& flag) { return flag.name.starts_with(name); };
  return std::ranges::count_if(kTorchrunFlags, fits) == 1
             ? &*std::ranges::find_if(kTorchrunFlags, fits)
             : nullptr;
}

void add_flag(const KnownFlag& flag, const std::string& value, TorchrunFlags& flags) {
  if (!flag.our_way.empty())
    throw InputError("torchrun's --{} has no place here: {}", flag.name, flag.our_way);
  flags[std::string(flag.name)] = value;
}

/// Kubernetes' operators pass torchrun's flags this way.
void add_flags_of_variables(TorchrunFlags& flags) {
  for (const KnownFlag& flag : kTorchrunFlags) {
    std::string variable = "PET_" + replaced(flag.name, '-', '_');
    std::ranges::transform(variable, variable.begin(), ::toupper);
    const std::optional<std::string> value = environment(variable.c_str());
    if (value && !flags.contains(std::string(flag.name)) && (!flag.is_switch || *value != "0"))
      add_flag(flag, *value, flags);
  }
}

bool is_for_the_launcher(const std::string& word, const Arguments& so_far) {
  if (so_far.torchrun.contains("module") || so_far.torchrun.contains("no-python")) return false;
  const bool is_override = word.find('=') != std::string::npos && !word.ends_with(".py");
  return is_override || word == "doctor" || word == "status";
}

int number_of(const std::string& flag, const std::string& text, int least, int most) {
  const std::optional<int64_t> number = parse_integer(text);
  if (number && *number >= least && *number <= most) return static_cast<int>(*number);
  throw InputError("--{} takes a whole number from {} to {}, not {}", flag, least, most,
                   quote(text));
}

constexpr int kHighestNumber = 65535;

/// Of "3" or "0:1,1:2".
StreamChoice read_streams(const TorchrunFlags& flags, const std::string& flag) {
  StreamChoice choice;
  for (const std::string& item : split_list(value_of(flags, flag).value_or(""))) {
    const size_t colon = item.find(':');
    int& mask =
        colon == std::string::npos
            ? choice.of_all
            : choice.by_local_rank[number_of(flag, item.substr(0, colon), 0, kHighestNumber)];
    mask = number_of(flag, item.substr(colon + 1), 0, 3);
  }
  return choice;
}

/// Of a rendezvous, all that is left here is the port of rank 0's store.
void read_rendezvous(const TorchrunFlags& flags, JobSpec& job) {
  const auto refuse = [&](const std::string& flag) {
    return InputError("torchrun's --{} {} has no place here: {}", flag, quote(flags.at(flag)),
                      kOneLauncher);
  };
  if (value_of(flags, "node-rank").value_or("0") != "0") throw refuse("node-rank");
  const std::string backend = value_of(flags, "rdzv-backend").value_or("static");
  if (backend != "static" && backend != "c10d") throw refuse("rdzv-backend");
  for (const char* flag : {"master-addr", "rdzv-endpoint"}) {
    const std::vector<std::string> parts = split_list(value_of(flags, flag).value_or(""), ':');
    if (parts.empty()) continue;
    if (!names_this_host(parts[0]) && parts[0] != job.hosts.hosts.at(0).name) throw refuse(flag);
    if (parts.size() > 1) job.master_port = number_of(flag, parts[1], 0, kHighestNumber);
  }
  if (const auto address = value_of(flags, "local-addr"); address && !names_this_host(*address))
    throw InputError("torchrun's --local-addr is --address here, and is for several hosts");
  if (const auto port = value_of(flags, "master-port"))
    job.master_port = number_of("master-port", *port, 0, kHighestNumber);
}

}  // namespace

Arguments split_arguments(std::vector<std::string> words) {
  Arguments arguments;
  bool may_have_script = true;
  for (auto word = words.begin(); word != words.end() && !arguments.program; ++word) {
    if (*word == "--") {
      arguments.program.emplace(word + 1, words.end());
      continue;
    }
    const bool is_flag = word->size() > 1 && word->starts_with('-');
    if (!is_flag && may_have_script && !is_for_the_launcher(*word, arguments)) {
      arguments.program.emplace(word, words.end());
      arguments.is_script = true;
      add_flags_of_variables(arguments.torchrun);
      continue;
    }
    if ((word->starts_with("-t") || word->starts_with("-r")) && std::isdigit((*word)[2]) != 0)
      word->insert(2, "=");
    const size_t equals = word->find('=');
    const bool may_take_next =
        equals == std::string::npos && word + 1 != words.end() && !word[1].starts_with("--");
    const auto own = is_flag ? find_own_flag(*word) : std::nullopt;
    if (const KnownFlag* flag = is_flag && !own ? find_torchrun_flag(*word) : nullptr) {
      std::string value = equals != std::string::npos ? word->substr(equals + 1) : "";
      if (!flag->is_switch && may_take_next) value = *++word;
      if (!flag->is_switch && value.empty()) throw InputError("--{} needs a value", flag->name);
      add_flag(*flag, value, arguments.torchrun);
      continue;
    }
    // After a command, an override, --config or a mistake, no word is a script.
    may_have_script &= own && own->name != "config";
    arguments.own.push_back(*word);
    if (own && own->type != "bool" && may_take_next) arguments.own.push_back(*++word);
  }
  return arguments;
}

std::optional<std::string> value_of(const TorchrunFlags& flags, const std::string& name) {
  return flags.contains(name) ? std::optional(flags.at(name)) : std::nullopt;
}

std::string python_program() {
  return environment("PYTHON_EXEC").value_or(environment("LOCKSTEP_PYTHON").value_or("python3"));
}

std::vector<std::string> program_command(const Arguments& arguments) {
  std::vector<std::string> words = arguments.program.value_or(std::vector<std::string>());
  if (words.empty()) throw InputError("a program must follow --");
  const bool is_module = arguments.torchrun.contains("module");
  if (arguments.torchrun.contains("no-python")) {
    if (is_module) throw InputError("-m runs a Python module, and so cannot go with --no-python");
    return words;
  }
  if (is_module) {
    words.insert(words.begin(), {python_program(), "-u", "-m"});
  } else if (arguments.is_script) {
    const std::string& script = words[0];
    if (script.ends_with(".pbtxt")) throw InputError("--config is missing before {}", script);
    if (!local_file_system().exists(script)) {
      throw InputError(
          "there is no script {0}. For another program, write `-- {0}`; the only commands are "
          "`doctor` and `status`",
          script);
    }
    if (script.ends_with(".sh"))
      throw InputError("{} is no Python script; give --no-python", script);
    words.insert(words.begin(), {python_program(), "-u"});
  }
  return words;
}

void apply_torchrun_flags(const TorchrunFlags& flags, JobSpec& job) {
  read_rendezvous(flags, job);
  job.console = {.labelled = read_streams(flags, "tee"),
                 .hidden = read_streams(flags, "redirects"),
                 .role = value_of(flags, "role").value_or("default")};
  for (const std::string& rank : split_list(value_of(flags, "local-ranks-filter").value_or("")))
    job.console.shown.insert(number_of("local-ranks-filter", rank, 0, kHighestNumber));

  const std::string id = value_of(flags, "rdzv-id").value_or(base_name(job.run_dir));
  job.variables.insert(job.variables.end(),
                       {"TORCHELASTIC_RUN_ID=" + id, "ROLE_NAME=" + job.console.role,
                        "TORCHELASTIC_USE_AGENT_STORE=False"});
  // Jobs may share a log directory.
  if (const auto folder = value_of(flags, "log-dir"))
    job.log_dir = join_path(*folder, fmt::format("{}_{:.8}", base_name(id), random_token()));
}

}  // namespace lockstep::launcher
