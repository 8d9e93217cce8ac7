#include <csignal>
#include <filesystem>
#include <list>

#include "base/process.h"
#include "base/text.h"
#include "run/run_directory.h"
#include "tests/e2e/job_test.h"
#include "tests/e2e/program_copy.h"

namespace lockstep {

class SupervisionTest : public JobTest {
 protected:
  /// Runs scripted_rank on four ranks, of which rank 2 commits `fault`.
  Outcome run_with(const std::string& fault) const {
    return Running(launcher_over(
                       fault,
                       {"--nproc=4", "--max_restarts=0", "--hang_timeout=4", "--grace=0", "--mpi"},
                       {program("../fixtures/scripted_rank"), fault, "2"}))
        .finish();
  }

  /// Expects stderr to end in the root cause and its victims, and status.json to agree.
  void expect_rank_two_blamed(const std::string& fault, int step,
                              const std::string& message) const {
    const Outcome outcome = run_with(fault);
    EXPECT_EQ(outcome.code, 1);
    const std::string place =
        fmt::format("rank 2 on {}, in training, after step {}: ", host_name(), step);
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("error: " + place + message),
                                   testing::EndsWith("victims: ranks 0-1, 3\n")));
    EXPECT_EQ(status(fault).state, RunStatus::State::kFailed);
    EXPECT_THAT(status(fault).failure.value_or(Failure()),
                testing::FieldsAre(2, host_name(), step, "training", testing::StartsWith(message),
                                   ElementsAre(0, 1, 3)));
    EXPECT_THAT(processes_left(), IsEmpty());
  }

  std::string report(const std::string& run) const {
    return Running({{program("launcher"), "status", path(run)}}).finish().out;
  }

  const Words endless_ = {"train.epochs=100000000", "checkpoint.every_steps=50", "data.valid="};
};
INSTANTIATE_TEST_SUITE_P(, SupervisionTest, testing::Values(Device::kCpu),
                         [](auto&) { return "cpu"; });

TEST_P(SupervisionTest, AnErrorOnOneRankIsTheRootCause) {
  expect_rank_two_blamed("throw", 3, "the disk is on fire");
}

TEST_P(SupervisionTest, AKilledRankIsNamedAsSuch) {
  expect_rank_two_blamed("kill", 3, "was killed by SIGKILL");
}

TEST_P(SupervisionTest, AFrozenRankIsNamed) { expect_rank_two_blamed("freeze", 3, "was frozen"); }

TEST_P(SupervisionTest, AStuckRankIsNamed) { expect_rank_two_blamed("block", 3, "is stuck"); }

TEST_P(SupervisionTest, ARankThatSkipsACollectiveIsNamed) {
  expect_rank_two_blamed("skip", 4, "is out of step");
}

TEST_P(SupervisionTest, LongWorkIsNoHangAndAHungShutDownNoFailure) {
  std::list<Running> jobs;
  for (const char* work : {"evaluate", "prepare", "linger"}) {
    jobs.emplace_back(launcher_over(work,
                                    {"--mpi", "--nproc=2", "--max_restarts=0", "--hang_timeout=4"},
                                    {program("../fixtures/scripted_rank"), work, "1"}));
  }
  for (Running& job : jobs) EXPECT_THAT(job.finish(), Succeeds());
  EXPECT_THAT(processes_left(), IsEmpty());
}

TEST_P(SupervisionTest, KillingAnyPartLeavesNoProcessAndNoLockAndSparesANeighbour) {
  Words arguments = endless_;
  arguments.emplace_back("--max_restarts=0");
  launcher::Command other = launcher("neighbour", arguments, 1);
  other.variables.clear();
  Running neighbour(other);
  for (const std::string victim : {"rank", "keeper", "mpirun", "launcher"}) {
    Running job(launcher(victim, arguments, 2));
    const RunStatus running = wait_for_progress(victim);
    const pid_t mpirun = descendants_named(job.pid(), "mpirun").at(0);
    if (victim == "rank") kill(running.ranks.at(0).pid, SIGKILL);
    if (victim == "keeper") kill(descendants_named(mpirun, "launcher").at(0), SIGKILL);
    if (victim == "mpirun") kill(mpirun, SIGKILL);
    if (victim == "launcher") job.send(SIGKILL);
    EXPECT_EQ(job.finish().code, victim == "launcher" ? 128 + SIGKILL : 1);
    EXPECT_THAT(processes_left(), IsEmpty()) << victim;
    EXPECT_EQ(status(victim).state, RunStatus::State::kFailed);
    EXPECT_THAT(status(victim).error, HasSubstr(victim));
    Words again = endless_;
    again.emplace_back("--stop_at_step=1");
    EXPECT_THAT(train(victim, again), ExitsWith(75, ""));
  }
  EXPECT_THAT(Running(other).finish(), ExitsWith(2, "another job is using it"));
  wait_for_progress("neighbour");
  neighbour.send(SIGTERM);
  EXPECT_THAT(neighbour.finish(), ExitsWith(75, "stopped by"));
}

TEST_P(SupervisionTest, AnAttemptThatWasLeftBehindCanCommitNothing) {
  Words again = endless_;
  again.emplace_back("checkpoint.every_steps=0");
  Running first(launcher("a", again, 1));
  const pid_t rank = wait_for_progress("a").ranks.at(0).pid;
  // A host drops out of sight, and the file server lets its lock expire.
  first.send(SIGSTOP);
  local_file_system().remove(path("a/.lock"));
  kill(rank, SIGSTOP);
  again.emplace_back("--stop_at_step=1");
  ASSERT_THAT(Running(launcher("a", again, 1)).finish(), ExitsWith(75, ""));
  const Words saved = checkpoints("a");
  const std::string metrics = read_file(path("a/metrics.jsonl"));

  kill(rank, SIGTERM);  // So that it tries to save.
  kill(rank, SIGCONT);
  wait_until("the old rank to end", [&] { return process_file(rank, "cmdline").empty(); });
  EXPECT_THAT(read_file(RunDirectory(path("a")).log(1, 0)), HasSubstr("attempt 1 is over"));
  EXPECT_EQ(checkpoints("a"), saved);
  EXPECT_EQ(read_file(path("a/metrics.jsonl")), metrics);
  EXPECT_EQ(status("a").state, RunStatus::State::kStopped);
  first.send(SIGCONT);
  EXPECT_THAT(first.finish(), ExitsWith(1, "another launcher has taken over"));
  EXPECT_EQ(status("a").state, RunStatus::State::kStopped);
}

TEST_P(SupervisionTest, EightJobsAtOnceMatchOneAlone) {
  ASSERT_THAT(train("alone", {}, 2), Succeeds());
  std::list<Running> jobs;
  for (int i = 0; i < 8; ++i) jobs.emplace_back(launcher(std::to_string(i), {}, 2));
  for (Running& job : jobs) EXPECT_THAT(job.finish(), Succeeds());
  for (int i = 0; i < 8; ++i) expect_identical(std::to_string(i), "alone");
}

TEST_P(SupervisionTest, RestartsWithoutANewCheckpointAreCapped) {
  launcher::Command command = launcher("a", {"--max_restarts=2"}, 2);
  command.variables.insert(
      command.variables.end(),
      {"LD_PRELOAD=" + program("../lib/libfile_faults.so"), "FAULT_CALL=1",
       "FAULT_PATH=" + path("a/checkpoints/step-000000010"), fmt::format("FAULT_ERRNO={}", ENOSPC),
       "ASAN_OPTIONS=verify_asan_link_order=0"});
  EXPECT_THAT(Running(command).finish(),
              AllOf(ExitsWith(1, "giving up"), ExitsWith(1, "(ENOSPC)")));
  EXPECT_EQ(status("a").restarts, 2);
  EXPECT_THAT(checkpoints("a"), testing::Contains("step-000000005"));
  EXPECT_THAT(report("a"), AllOf(HasSubstr("failed: rank "), HasSubstr("attempt 3: rank ")));
}

TEST_P(SupervisionTest, DamagedCheckpointsAndDivergenceAreNotRestarted) {
  ASSERT_EQ(train("damaged", {"--stop_at_step=3"}).code, 75);
  damage_file(path("damaged/checkpoints/step-000000003/manifest.pb"));
  EXPECT_THAT(Running(launcher("damaged", {}, 2)).finish(),
              AllOf(ExitsWith(2, "every checkpoint is damaged"), Not(ExitsWith(2, "restarting"))));
  EXPECT_EQ(status("damaged").state, RunStatus::State::kStopped);
  EXPECT_THAT(Running(launcher("wild", {"optimizer.learning_rate=3e38"}, 2)).finish(),
              AllOf(ExitsWith(3, "not finite"), Not(ExitsWith(3, "restarting"))));
  EXPECT_EQ(status("wild").state, RunStatus::State::kFailed);
}

TEST_P(SupervisionTest, StatusTellsOfALiveRunAndItsRestarts) {
  Running job(launcher("a", endless_, 2));
  kill(wait_for_progress("a").ranks.at(1).pid, SIGKILL);
  std::string live;
  wait_until("a report of the second attempt", [&] {
    live = report("a");
    return live.find("attempt 1:") != std::string::npos &&
           live.find("running: ") != std::string::npos &&
           live.find("slowest") != std::string::npos && live.find("time left") != std::string::npos;
  });
  EXPECT_THAT(live, AllOf(HasSubstr("steps/s"), HasSubstr("goodput"), HasSubstr("restarts      1"),
                          HasSubstr("attempt 1: rank 1 on"), HasSubstr("SIGKILL")));
  job.send(SIGTERM);
  ASSERT_EQ(job.finish().code, 75);
  EXPECT_THAT(report("a"), HasSubstr("stopped by"));
  EXPECT_THAT(Running({{program("launcher"), "status", path("none")}}).finish(),
              ExitsWith(2, "holds no run"));
}

TEST_P(SupervisionTest, AnotherTrainerIsFoundByPathOrByNameAndAskedForGpus) {
  write_script("mine", fmt::format(R"([ "$1" = --probe ] && exec printf 'GPU-a A\nGPU-b B\n'
      echo "mine is rank $RANK" >&2; exec "{}" "$@" --device cpu)",
                                   program("trainer")));
  for (const auto& [run, name] : {std::pair{"a", path("mine")}, {"b", "mine"}}) {
    const launcher::Command command{{program("launcher"), "--trainer", name, "--config",
                                     path("job.pbtxt"), "--run_dir", path(run)},
                                    {"PATH=" + path("") + ':' + environment("PATH").value_or("")}};
    EXPECT_THAT(Running(command).finish(), ExitsWith(0, "mine is rank 1"));
    EXPECT_EQ(status(run).step, kSteps);
  }
  for (const auto& [name, message] :
       {std::pair{path("job.pbtxt"), "is not an executable file"},
        {path("a"), "is not an executable file"},
        {path("none"), "does not exist"},
        {"mine", "--trainer: there is no program \"mine\" in PATH"}}) {
    EXPECT_THAT(Running(launcher("c", {"--trainer", name}, 1)).finish(), ExitsWith(2, message));
  }
}

TEST_P(SupervisionTest, ARestartOutlivesEditsToTheConfigAndANewLauncherFile) {
  namespace fs = std::filesystem;
  const fs::path file = copy_program(program("launcher"), path(""));
  fs::create_symlink(program("trainer"), path("bin/trainer"));
  launcher::Command command = launcher("a", endless_, 1);
  command.words[0] = path("bin/launcher");
  Running job(command);
  const pid_t rank = wait_for_progress("a").ranks.at(0).pid;
  write_file(path("job.pbtxt"), "half: edited {");
  fs::copy_file(program("launcher"), path("bin/new"));
  fs::rename(path("bin/new"), file);
  kill(rank, SIGKILL);
  wait_until("the restart", [&] {
    const RunStatus now = status("a");
    return job.has_ended() || (now.restarts == 1 && !now.ranks.empty());
  });
  job.send(SIGTERM);
  EXPECT_THAT(job.finish(), ExitsWith(75, "restarting"));
  EXPECT_EQ(status("a").restarts, 1);
}

}  // namespace lockstep
