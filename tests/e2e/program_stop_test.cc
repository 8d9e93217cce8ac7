#include <csignal>

#include "run/stop_signal.h"
#include "tests/e2e/job_test.h"

namespace lockstep {

/// How a program after -- is stopped, and what is then said of it.
class ProgramStopTest : public JobTest {
 protected:
  /// Says that the rank is ready, and keeps it alive.
  static constexpr const char* kIdle = R"(: >"$HERE/up$RANK"; while :; do sleep 0.05; done)";

  /// Two ranks of `text`, in which $HERE is the test's folder.
  launcher::Command two_ranks(const std::string& text, Words flags = {},
                              const std::string& shell = "sh") const {
    for (const char* file : {"up0", "up1", "saved0", "saved1"})
      local_file_system().remove_all(path(file));
    flags.insert(flags.end(), {"--nproc=2", "--max_restarts=0"});
    launcher::Command command = launcher_over("a", flags, {shell, "-c", text});
    command.variables.push_back("HERE=" + path(""));
    return command;
  }

  /// A program that saves on `signal`, slowly, and then exits with `code`.
  std::string saver(const std::string& signal, int code = 0) const {
    return write_script(
        "saver",
        fmt::format(
            R"(trap 'sleep 0.5; echo saving; echo {0} >>"$HERE/saved$RANK"; exit {1}' {0}; {2})",
            signal, code, kIdle));
  }

  void wait_for(const Words& files) const {
    for (const std::string& file : files)
      wait_until(file, [&] { return local_file_system().exists(path(file)); });
  }

  Outcome stop(const launcher::Command& command, int signal) const {
    Running job(command);
    wait_for({"up0", "up1"});
    job.send(signal);
    return job.finish();
  }

  void expect_both_saved(const std::string& signal) const {
    for (const char* file : {"saved0", "saved1"}) EXPECT_EQ(read_file(path(file)), signal + '\n');
  }
};
INSTANTIATE_TEST_SUITE_P(, ProgramStopTest, testing::Values(Device::kCpu),
                         [](auto&) { return "cpu"; });

TEST_P(ProgramStopTest, ItGetsTheSignalThatWasSent) {
  for (const int signal : {SIGUSR1, SIGUSR2}) {
    const std::string name = signal_name(signal).substr(3);
    EXPECT_THAT(stop(two_ranks("exec " + saver(name)), signal), ExitsWith(75, ""));
    expect_both_saved(name);
  }
}

TEST_P(ProgramStopTest, CtrlCReachesTheCommandOfAScriptAndSparesItsTee) {
  const std::string wrapper = saver("INT") + R"( | tee "$HERE/log$RANK"; exit $?)";
  EXPECT_THAT(stop(two_ranks(wrapper, {}, "bash"), SIGINT), ExitsWith(75, "Ctrl-C again"));
  expect_both_saved("INT");
  EXPECT_EQ(read_file(path("log1")), "saving\n");
}

TEST_P(ProgramStopTest, ABackgroundCommandThatIsDeafToCtrlCGetsSigterm) {
  EXPECT_THAT(stop(two_ranks(saver("TERM") + " & wait", {}, "bash"), SIGINT), ExitsWith(75, ""));
  expect_both_saved("TERM");
}

TEST_P(ProgramStopTest, AScriptThatExitsAtOnceLeavesItsCommandTheGrace) {
  EXPECT_THAT(stop(two_ranks("trap 'exit 0' TERM; " + saver("TERM") + " & wait"), SIGTERM),
              ExitsWith(75, ""));
  expect_both_saved("TERM");
}

TEST_P(ProgramStopTest, DyingOfTheSignalOrFailingInTheSaveIsNotCalledAStop) {
  EXPECT_THAT(stop(two_ranks(kIdle), SIGUSR2), ExitsWith(1, "died of SIGUSR2"));
  EXPECT_EQ(status("a").state, RunStatus::State::kFailed);
  EXPECT_THAT(stop(two_ranks(saver("TERM", 9) + "; echo unreached"), SIGTERM),
              ExitsWith(1, "exited with code 9"));
}

TEST_P(ProgramStopTest, OneRankMaySaveForAll) {
  const std::string text = fmt::format("[ $RANK = 1 ] && exec {}; {}", saver("TERM"), kIdle);
  EXPECT_THAT(stop(two_ranks(text), SIGTERM), ExitsWith(75, ""));
  EXPECT_EQ(read_file(path("saved1")), "TERM\n");
}

TEST_P(ProgramStopTest, ASaveOutlastsAPeerThatCrashesOrFreezes) {
  for (const std::string fault : {"SEGV", "STOP"}) {
    const std::string text = fmt::format(
        R"(if [ $RANK = 0 ]; then trap 'kill -{} $$' TERM
           else trap 'sleep 3; : >"$HERE/saved1"; exit 0' TERM; fi; ulimit -c 0; {})",
        fault, kIdle);
    EXPECT_THAT(stop(two_ranks(text, {"--hang_timeout=2"}), SIGTERM), ExitsWith(1, "rank 0 on"));
    EXPECT_TRUE(local_file_system().exists(path("saved1"))) << fault;
  }
}

TEST_P(ProgramStopTest, ASurvivorGetsTheStopSignalAndIsNotBlamed) {
  const std::string text = fmt::format(
      R"([ $RANK = 1 ] && exec {}; until [ -e "$HERE/up1" ]; do sleep 0.05; done; exit 7)",
      saver("ALRM", 2));
  EXPECT_THAT(Running(two_ranks(text, {"--stop_signal=ALRM"})).finish(),
              ExitsWith(1, "exited with code 7\n  victims: rank 1"));
  EXPECT_EQ(read_file(path("saved1")), "ALRM\n");
}

TEST_P(ProgramStopTest, ASurvivorThatWillNotEndIsKilled) {
  Running job(two_ranks(
      R"(trap '' TERM; : >"$HERE/up$RANK"
         until [ $RANK = 0 ] && [ -e "$HERE/up1" ]; do sleep 0.05; done; exit 7)",
      {"--grace=0.5"}));
  EXPECT_THAT(job.finish(), ExitsWith(1, "exited with code 7"));
  EXPECT_THAT(processes_left(), IsEmpty());
}

TEST_P(ProgramStopTest, ARankThatHasOnlyLostItsPeerIsNotTheCause) {
  const std::string text = R"(if [ $RANK = 0 ]; then
        echo 'RuntimeError: Connection closed by peer' >&2; : >"$HERE/up0"
      else
        until [ -e "$HERE/up0" ]; do sleep 0.05; done; sleep 0.5
        printf 'IndexError: no row 9\nsys:1: ResourceWarning: unclosed file\n' >&2
      fi; exit 1)";
  EXPECT_EQ(Running(two_ranks(text)).finish().code, 1);
  EXPECT_THAT(status("a").error, AllOf(testing::StartsWith("rank 1 on"),
                                       testing::EndsWith("printing: IndexError: no row 9")));
}

TEST_P(ProgramStopTest, ARepeatedCtrlCEndsAHungProgram) {
  Running job(two_ranks(fmt::format("trap '' INT; {}", kIdle)));
  wait_for({"up0", "up1"});
  wait_until("the end", [&] {
    job.send(SIGINT);
    return job.has_ended();
  });
  EXPECT_THAT(job.finish(), ExitsWith(1, "a repeated Ctrl-C ended the job"));
  EXPECT_THAT(processes_left(), IsEmpty());
}

TEST_P(ProgramStopTest, AStopDoesNotWaitForTheGpusToBeCounted) {
  const std::string slow =
      write_script("slow", fmt::format(": >'{}'; exec sleep 1000", path("asked")));
  Running job({{program("launcher"), "--trainer", slow, "--config", path("job.pbtxt"), "--run_dir",
                path("a")}});
  wait_for({"asked"});
  job.send(SIGTERM);
  EXPECT_THAT(job.finish(), ExitsWith(75, "stopped by SIGTERM"));
}

}  // namespace lockstep
