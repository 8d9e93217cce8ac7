#include "trainer/job/run_job.h"

#include <csignal>
#include <cstdlib>

#include "base/log.h"
#include "base/stop_signal.h"
#include "base/supervisor_link.h"
#include "trainer/job/attempt.h"
#include "trainer/job/run_inference.h"

namespace lockstep::job {

ExitCode run_job(const std::vector<std::string>& words) {
  catch_stop_signals();
  // A closed pipe or a file size limit then fails a write, and does not kill a rank in mid-save.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  comm::World world;
  if (!world.is_leader()) log::set_console_level(log::Level::kError);
  const std::optional<SupervisorLink> launcher = SupervisorLink::from_environment();
  if (launcher && world.is_leader()) launcher->report_ready();

  ExitCode code = ExitCode::kFinished;
  config::Invocation invocation;
  std::optional<Attempt> attempt;
  try {
    world.together([&] {
      const config::CommandLine line = config::parse_command_line(words);
      refuse_inference_flags(line);
      invocation = config::read_invocation(line);
    });
    world.set_timeout(invocation.options.collective_timeout);
    code = attempt.emplace(world, invocation, local_file_system()).run();
  } catch (const SharedError& error) {
    log::set_status_line("");
    log::write(world.is_leader() ? log::Level::kError : log::Level::kDetail, error.what());
    code = error.code();
  } catch (const std::exception& exception) {
    // The others know nothing of this, and an orderly shutdown would wait for them.
    const Error error = to_error(exception);
    log::set_status_line("");
    log::write(log::Level::kError, error.what());
    if (launcher) launcher->report_exit(error.code());
    std::_Exit(static_cast<int>(error.code()));
  }
  if (launcher && world.is_leader()) launcher->report_exit(code);
  attempt.reset();
  world.leave(code);
  return code;
}

}  // namespace lockstep::job
