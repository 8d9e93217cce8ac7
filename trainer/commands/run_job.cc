#include "trainer/commands/run_job.h"

#include <csignal>
#include <cstdlib>

#include "base/bytes.h"
#include "base/fenced_file_system.h"
#include "base/log.h"
#include "base/progress_board.h"
#include "base/stop_signal.h"
#include "base/supervision.h"
#include "trainer/commands/command.h"
#include "trainer/commands/dry_run.h"
#include "trainer/job/attempt.h"
#include "trainer/job/preparation.h"

namespace lockstep::commands {
namespace {

/// Without a launcher to do it, rank 0 takes the directory's lock into `lock` and begins the
/// attempt. Collective.
AttemptId agree_on_attempt(Group& group, const RunDirectory& run, FileDescriptor& lock) {
  const std::vector<int64_t> id = load_all<int64_t>(group.from_leader([&] {
    AttemptId attempt;
    if (const auto supervision = Supervision::of_run(run.path())) {
      attempt = {supervision->attempt, supervision->token};
    } else {
      lock = run.claim(local_file_system());
      attempt = run.begin_attempt(local_file_system());
    }
    return std::string(bytes_of(std::vector<int64_t>{attempt.number, attempt.token}));
  }));
  return {static_cast<int>(id[0]), id[1]};
}

/// Opens each rank's log, and returns the files as the attempt sees them. Collective.
std::unique_ptr<FencedFileSystem> enter_run_directory(Group& group,
                                                      const config::Invocation& invocation,
                                                      FileDescriptor& lock) {
  const RunDirectory run(invocation.options.run_dir);
  const AttemptId attempt = agree_on_attempt(group, run, lock);
  std::unique_ptr<FencedFileSystem> files;
  group.together([&] {
    if (!local_file_system().exists(run.logs())) {
      throw InputError("cannot see {}; the run directory must be on storage that all hosts share",
                       run.logs());
    }
    const std::string log = run.log(attempt.number, group.rank());
    files = std::make_unique<FencedFileSystem>(local_file_system(), run, attempt);
    files->permit_change(log);
    job::keep_outputs_private(invocation);
    if (group.is_leader()) job::withhold_earlier_outputs(run);
    log::attach_file(log);
  });
  return files;
}

/// A launcher prints the root cause once all ranks have ended, so under one no rank does.
void report_error(const Error& error, bool speaks_for_the_job) {
  const bool is_printed = speaks_for_the_job && !Supervision::from_environment();
  log::set_status_line("");
  log::write(is_printed ? log::Level::kError : log::Level::kDetail, error.what());
  progress::note_exit(error.code(), error.what());
}

}  // namespace

ExitCode run_job(const std::vector<std::string>& words) {
  catch_stop_signals();
  // A closed pipe or a file size limit then fails a write, and does not kill a rank in mid-save.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  progress::enter(progress::Phase::kStarting);  // From here on the launcher may send signals.
  comm::World world;
  if (!world.is_leader()) log::set_console_level(log::Level::kError);

  ExitCode code = ExitCode::kFinished;
  config::Invocation invocation;
  FileDescriptor lock;
  std::unique_ptr<FencedFileSystem> files;
  std::optional<job::Attempt> attempt;
  try {
    world.together([&] { invocation = config::read_invocation(parse_command(words)); });
    world.set_timeout(invocation.options.collective_timeout);
    if (invocation.options.dry_run) {
      world.together([&] { job::keep_outputs_private(invocation); });
      dry_run(world, invocation);
    } else {
      files = enter_run_directory(world, invocation, lock);
      code = attempt.emplace(world, invocation, *files).run();
    }
    progress::enter(progress::Phase::kEnding);
    progress::note_exit(code);
  } catch (const SharedError& error) {
    report_error(error, world.is_leader());
    code = error.code();
  } catch (const std::exception& exception) {
    // The others know nothing of this, and an orderly shutdown would wait for them.
    const Error error = to_error(exception);
    progress::own_board().own_error.set(error.what());
    report_error(error, /*speaks_for_the_job=*/true);
    std::_Exit(static_cast<int>(error.code()));
  }
  attempt.reset();
  world.leave(code);
  return code;
}

}  // namespace lockstep::commands
