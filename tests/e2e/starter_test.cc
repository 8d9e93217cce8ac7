#include "base/process.h"
#include "base/text.h"
#include "tests/e2e/loopback_hosts_test.h"

namespace lockstep {

/// What the launcher and the doctor say when mpirun or srun cannot start the ranks. Their timeouts
/// outlast the test's own patience, so waiting one out fails the test.
class StarterTest : public LoopbackHostsTest {
 protected:
  /// The mpirun in PATH runs `commands`, in which `real` is the true one.
  void replace_mpirun(const std::string& commands) const {
    write_script("mpirun", fmt::format(R"(real() {{ exec "{}" "$@"; }}
        [ "$1" = --version ] && real "$@"
        {})",
                                       launcher::find_program("mpirun"), commands));
  }
  /// The true mpirun starts a shell in place of each keeper, which first runs `commands`.
  void before_each_keeper(const std::string& commands) const {
    write_script("shim", commands + "\nexec \"$@\"");
    replace_mpirun(fmt::format(R"(for word; do
          shift; [ "$word" = "{}" ] && set -- "$@" "{}"; set -- "$@" "$word"
        done; real "$@")",
                               program("launcher"), path("shim")));
  }

  launcher::Command with_scripts(launcher::Command command) const {
    command.variables.push_back("PATH=" + path("") + ':' + environment("PATH").value_or(""));
    return command;
  }
  launcher::Command job(Words flags = {}) const {
    flags.insert(flags.begin(), {"--nproc=2", "--mpi", "--max_restarts=0", "--hang_timeout=130"});
    return with_scripts(launcher_over("a", flags, {"true"}));
  }
  launcher::Command doctor() const {
    return with_scripts({{program("launcher"), "doctor", "--run_dir", path("b"), "--device=cpu",
                          "--hang_timeout=130"},
                         {temporary_files_here()}});
  }

  void expect_both_to_say(const std::string& cause, const std::string& words) const {
    Running launching(job());
    Running examining(doctor());
    const auto says_it = AllOf(HasSubstr(cause), HasSubstr("> " + words));
    EXPECT_THAT(launching.finish(),
                AllOf(ExitsWith(1, ""), testing::Field(&Outcome::err, says_it)));
    EXPECT_THAT(status("a").error, says_it);
    EXPECT_THAT(examining.finish(),
                AllOf(ExitsWith(1, ""), testing::Field(&Outcome::out, says_it)));
    EXPECT_THAT(processes_left(), IsEmpty());
  }
};
INSTANTIATE_TEST_SUITE_P(, StarterTest, testing::Values(Device::kCpu), [](auto&) { return "cpu"; });

TEST_P(StarterTest, AnMpirunThatExitsIsQuoted) {
  replace_mpirun("printf 'no plug-in fits' >&2; exit 7");
  expect_both_to_say("mpirun exited with code 7 before all ranks had started", "no plug-in fits");
}

TEST_P(StarterTest, KeepersThatDieBeforeTheyConnectAreQuoted) {
  before_each_keeper("echo 'GLIBC_9 not found' >&2; exit 1");
  expect_both_to_say("mpirun exited with code 1 before all ranks", "GLIBC_9 not found");
}

TEST_P(StarterTest, OneKeeperThatDiesEarlyIsNotBlamedOnThoseThatConnected) {
  before_each_keeper(R"([ "$OMPI_COMM_WORLD_RANK" = 1 ] && { echo 'out of luck' >&2; exit 1; })");
  EXPECT_THAT(Running(job()).finish(), ExitsWith(1, "error: mpirun exited with code 1"));
  EXPECT_THAT(status("a").error, HasSubstr("> out of luck"));
  EXPECT_THAT(processes_left(), IsEmpty());
}

TEST_P(StarterTest, AnMpirunThatComplainsAndHangsIsQuoted) {
  replace_mpirun("echo 'PMIX ERROR: NOT-FOUND' >&2; exec sleep 1000");
  expect_both_to_say("mpirun has complained, and has not started all ranks within 13 s",
                     "PMIX ERROR: NOT-FOUND");
}

TEST_P(StarterTest, AWarningIsPassedOnAndHarmsNoJob) {
  replace_mpirun(R"(echo 'a harmless warning' >&2; real "$@")");
  EXPECT_THAT(Running(job()).finish(), ExitsWith(0, "a harmless warning"));
}

TEST_P(StarterTest, AHostThatDoesNotAnswerComesWithTheReason) {
  list_hosts("127.0.0.2\n127.0.0.3\n");
  write_file(path("down-127.0.0.3"), "");
  EXPECT_THAT(Running(over_loopback(job({"--hostfile", path("hosts")}))).finish(),
              ExitsWith(1, "host 127.0.0.3 does not answer: mpirun exited with code"));
  EXPECT_THAT(status("a").error, HasSubstr("> no route to 127.0.0.3"));
}

TEST_P(StarterTest, TheProbesOfASurveyShareNoTemporaryFolder) {
  list_hosts("127.0.0.2\n127.0.0.3\n");
  replace_mpirun(fmt::format(R"([ -d "$TMPDIR" ] && echo "$TMPDIR" >>"{}"; exit 1)", path("used")));
  EXPECT_THAT(Running(over_loopback(job({"--hostfile", path("hosts")}))).finish(),
              ExitsWith(1, "too few hosts"));
  const Words used = split_list(local_file_system().read(path("used")), '\n');
  ASSERT_EQ(used.size(), 2);
  EXPECT_NE(used[0], used[1]);
}

TEST_P(StarterTest, AStopDoesNotWaitForHostsThatHang) {
  list_hosts("127.0.0.2\n127.0.0.3\n");
  write_file(path("login-127.0.0.3"), R"(trap '' TERM; : >"$here/asked"; sleep 1000)");
  Running launched(over_loopback(job({"--hostfile", path("hosts")})));
  wait_until("the survey", [&] { return local_file_system().exists(path("asked")); });
  launched.send(SIGTERM);
  EXPECT_THAT(launched.finish(), AllOf(ExitsWith(75, ""), Not(ExitsWith(75, "does not answer"))));
  EXPECT_THAT(processes_left(), IsEmpty());
}

TEST_P(StarterTest, AnSrunThatRefusesTheStepIsQuoted) {
  write_script("scontrol", R"([ "$2" = hostnames ] && printf 'n1\nn2\n'; exit 0)");
  write_script("srun", R"(case $* in *keep) echo 'srun: error: no pmix' >&2; exit 1; esac)");
  launcher::Command command = job();
  command.variables.insert(command.variables.end(), {"SLURM_JOB_ID=1", "SLURM_JOB_NODELIST=n[1-2]",
                                                     "SLURM_TASKS_PER_NODE=1(x2)"});
  EXPECT_THAT(
      Running(command).finish(),
      ExitsWith(1, "srun exited with code 1 before all ranks had started\n> srun: error: no pmix"));
}

}  // namespace lockstep
