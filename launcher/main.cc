// `launcher`: starts one trainer for each GPU through mpirun, and passes signals on to them.

#include <gflags/gflags.h>

#include <algorithm>

#include "base/process.h"
#include "base/stop_signal.h"
#include "config/run_options.h"
#include "launcher/launch.h"

DEFINE_int32(nproc, 0, "How many ranks to start. Default: one for each GPU, or 1 on CPUs.");
DEFINE_double(grace, 600, "Seconds that the job has to save after a stop signal.");

namespace lockstep::launcher {
namespace {

constexpr std::string_view kUsage = R"(Starts the ranks of a training job on this host.

Usage:
  launcher --config FILE [flags] [field.path=value ...]

Examples:
  launcher --config job.pbtxt                  one rank for each GPU
  launcher --config job.pbtxt --nproc 2 train.epochs=5

The same command starts a run, resumes it, or finds it finished. SIGINT, SIGTERM and SIGUSR1
make the job save and exit with code 75.
)";

bool is_given(const config::CommandLine& line, std::string_view flag) {
  return std::ranges::count(line.flags, flag, &config::CommandLine::Flag::name) > 0;
}

std::vector<std::string> trainer_command(const config::CommandLine& line) {
  std::vector<std::string> words = {trainer_path()};
  for (const auto& [name, value] : line.flags) {
    const bool is_ours = gflags::GetCommandLineFlagInfoOrDie(name.c_str()).filename == __FILE__;
    if (!is_ours) words.push_back(fmt::format("--{}={}", name, value));
  }
  words.insert(words.end(), line.arguments.begin(), line.arguments.end());
  return words;
}

ExitCode run(const std::vector<std::string>& words) {
  catch_stop_signals();
  const config::CommandLine line = config::parse_command_line(words);
  if (line.wants_help || line.wants_version) {
    fmt::print("{}", line.wants_help ? config::help_text(kUsage) : "Lockstep " + build_id() + "\n");
    return ExitCode::kFinished;
  }
  if (is_given(line, "nproc") && FLAGS_nproc < 1) throw InputError("--nproc must be at least 1");
  if (!(FLAGS_grace >= 0)) throw InputError("--grace must be at least 0");
  const config::RunOptions options = config::read_invocation(line).options;

  int ranks = FLAGS_nproc;
  if (ranks == 0) ranks = options.device == config::DeviceChoice::kCpu ? 1 : count_gpus();
  return launch(std::max(ranks, 1), trainer_command(line), Seconds(FLAGS_grace));
}

}  // namespace
}  // namespace lockstep::launcher

int main(int argc, char** argv) {
  return lockstep::run_program([&] { return lockstep::launcher::run({argv + 1, argv + argc}); });
}
