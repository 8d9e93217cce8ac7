#include "launcher/launch.h"

#include <unistd.h>

#include <csignal>

#include "base/file_system.h"
#include "base/log.h"
#include "base/process.h"
#include "base/stop_signal.h"
#include "base/supervisor_link.h"
#include "base/temporary_directory.h"
#include "base/text.h"
#include "launcher/mpirun.h"

namespace lockstep::launcher {
namespace {

constexpr Seconds kPollInterval{0.02};
constexpr Seconds kShutdownPatience{5};

/// Waits for mpirun. Returns nothing if it had to be ended instead.
std::optional<Termination> supervise(ChildProcess& mpirun, const SupervisorLink& link,
                                     Seconds grace) {
  std::optional<Stopwatch> since_stop_request;
  std::optional<Stopwatch> since_job_ended;
  while (true) {
    if (const auto termination = mpirun.wait(kPollInterval)) return termination;
    if (const auto signal = stop_signal(); signal && !since_stop_request) {
      log::info("got {}; saving and stopping", signal_name(*signal));
      since_stop_request.emplace();
    }
    if (!since_job_ended && link.exit_code()) since_job_ended.emplace();
    if (since_job_ended) {
      if (since_job_ended->elapsed() > kShutdownPatience) return std::nullopt;
    } else if (since_stop_request) {
      // SIGUSR1 is the one stop signal that mpirun passes on without killing the ranks.
      if (link.ready()) mpirun.send(SIGUSR1);
      if (since_stop_request->elapsed() > grace) {
        throw RuntimeError(
            "the job did not stop within --grace={:g} s and was killed; it will "
            "resume from its last checkpoint",
            grace.count());
      }
    }
  }
}

}  // namespace

std::string trainer_path() { return join_path(parent_path(executable_path()), "trainer"); }

int count_gpus() {
  const TemporaryDirectory scratch;
  ChildProcess probe({.words = {trainer_path(), "--probe"}, .stdout_file = scratch / "gpus"});
  const std::optional<Termination> termination = probe.wait(Seconds(120));
  if (!termination || !termination->succeeded()) {
    throw RuntimeError("`trainer --probe` {}; pass --nproc or --device cpu",
                       termination ? termination->describe() : "did not answer");
  }
  return static_cast<int>(split_list(local_file_system().read(scratch / "gpus"), '\n').size());
}

ExitCode launch(int ranks, const std::vector<std::string>& trainer, Seconds grace) {
  const TemporaryDirectory scratch;
  const SupervisorLink link(scratch.path());
  Command command = mpirun_command(ranks, trainer, scratch.path());
  command.variables.push_back(fmt::format("{}={}", SupervisorLink::kVariable, scratch.path()));
  // Ranks write to a pipe, and cannot tell that a terminal is behind it.
  if (::isatty(STDERR_FILENO) != 0) command.variables.emplace_back("LOCKSTEP_TERMINAL=1");

  ChildProcess mpirun(command);
  const std::optional<Termination> termination = supervise(mpirun, link, grace);
  if (const std::optional<ExitCode> code = link.exit_code()) return *code;
  throw RuntimeError("the job ended without reporting a cause: mpirun {}. {}",
                     termination ? termination->describe() : "hung",
                     link.ready() ? "Run the same command to resume" : "The ranks never started");
}

}  // namespace lockstep::launcher
