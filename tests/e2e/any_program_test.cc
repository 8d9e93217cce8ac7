#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>

#include "base/text.h"
#include "run/run_directory.h"
#include "tests/e2e/job_test.h"

namespace lockstep {

class AnyProgramTest : public JobTest {
 protected:
  /// Two ranks of a shell script, whose $1 is the run directory.
  launcher::Command script(const std::string& run, Words flags, const std::string& text) const {
    flags.emplace_back("--nproc=2");
    return launcher_over(run, flags, {"sh", "-c", text, "sh", path(run)});
  }

  void wait_for_both(const std::string& run) const {
    wait_until("both ranks", [&] {
      return local_file_system().exists(path(run + "/up0")) &&
             local_file_system().exists(path(run + "/up1"));
    });
  }
};
INSTANTIATE_TEST_SUITE_P(, AnyProgramTest, testing::Values(Device::kCpu),
                         [](auto&) { return "cpu"; });

TEST_P(AnyProgramTest, GetsTorchrunsVariablesItsWordsAsTextAndALogForEachRank) {
  const std::string text = R"(echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK \
      $MASTER_ADDR "$@" >&2; echo $MASTER_PORT)";
  const Outcome outcome =
      Running(
          launcher_over("a", {"--nproc=2"}, {"sh", "-c", text, "sh", ":", "--help", "$(x) \"\xFF"}))
          .finish();
  ASSERT_THAT(outcome, Succeeds());
  const Words ports = split_list(outcome.out, '\n');
  ASSERT_THAT(ports, ElementsAre(testing::MatchesRegex("[1-9][0-9]+"), ports.at(0)));
  for (const int rank : {0, 1}) {
    EXPECT_THAT(split_list(read_file(RunDirectory(path("a")).log(1, rank)), '\n'),
                testing::UnorderedElementsAre(
                    fmt::format("{0}/2 {0}/2 0 127.0.0.1 : --help $(x) \"\xFF", rank), ports[0]));
  }
  EXPECT_EQ(status("a").state, RunStatus::State::kFinished);
}

TEST_P(AnyProgramTest, IsRestartedWithItsLastWordsAsTheCause) {
  const std::string text = R"([ $TORCHELASTIC_RESTART_COUNT = 1 ] && exit
      [ $RANK = 1 ] && { echo 'ValueError: no' >&2; exit 9; }
      exec sleep 1000)";
  EXPECT_THAT(Running(script("a", {}, text)).finish(),
              ExitsWith(0, "exited with code 9 after printing: ValueError: no\n  victims: rank 0"));
  EXPECT_EQ(status("a").restarts, 1);
  EXPECT_EQ(status("a").failure.value_or(Failure()).rank, 1);
}

TEST_P(AnyProgramTest, GetsItsStopSignalOnceAndTimeToSave) {
  for (const std::string name : {"TERM", "USR2"}) {
    const std::string text = fmt::format(
        R"(trap 'echo got >>"$1/saved$RANK"; stop=1' {}; : >"$1/up$RANK"
           until [ "$stop" ]; do sleep 0.05; done; sleep 0.3; echo saved >>"$1/saved$RANK")",
        name);
    Running job(script(name, name == "TERM" ? Words() : Words{"--stop_signal=usr2"}, text));
    wait_for_both(name);
    job.send(SIGTERM);
    wait_until("the request", [&] { return job.err().find("got SIGTERM") != std::string::npos; });
    job.send(SIGUSR1);
    EXPECT_THAT(job.finish(), ExitsWith(75, ""));
    for (const char* file : {"/saved0", "/saved1"})
      EXPECT_EQ(read_file(path(name + file)), "got\nsaved\n");
    EXPECT_EQ(status(name).state, RunStatus::State::kStopped);
  }
}

TEST_P(AnyProgramTest, HasItsGraceEvenIfMpirunIsSignalledToo) {
  Running job(script("a", {"--mpi"}, R"(trap 'sleep 3; : >"$1/saved$RANK"; exit' TERM
      : >"$1/up$RANK"; while :; do sleep 0.05; done)"));
  wait_for_both("a");
  kill(descendants_named(job.pid(), "mpirun").at(0), SIGTERM);
  job.send(SIGTERM);
  EXPECT_THAT(job.finish(), ExitsWith(75, ""));
  EXPECT_THAT(local_file_system().list(path("a")), testing::IsSupersetOf({"saved0", "saved1"}));
}

TEST_P(AnyProgramTest, LeavesNoHelperOrDaemonWhenTheLauncherIsKilled) {
  Running job(script("a", {}, R"(setsid sleep 1000 & sleep 1000 & : >"$1/up$RANK"; wait)"));
  wait_for_both("a");
  job.send(SIGKILL);
  job.finish();
  EXPECT_THAT(processes_left(), IsEmpty());
}

TEST_P(AnyProgramTest, MistakesExitTwoAndNameTheCause) {
  const std::vector<std::tuple<Words, Words, std::string>> cases = {
      {{"--nproc=2"}, {"no-such-program"}, "cannot run no-such-program"},
      {{}, {}, "a program must follow --"},
      {{"--threads=2"}, {"true"}, "--threads is for the trainer"},
      {{"--trainer=true"}, {"true"}, "--trainer and a program after --"},
      {{"--stop_signal=STOPIT"}, {"true"}, "--stop_signal takes a signal"},
      {{"--stop_signal=KILL"}, {"true"}, "--stop_signal takes a signal"},
      {{"--hang_timeout=0"}, {"true"}, "--hang_timeout must be at least 1"},
      {{"--nproc=2", "--min_nproc=3"}, {"true"}, "--min_nproc=3 is above --nproc=2"},
      {{"--nproc=2", "--min_nproc=1"}, {"true"}, "--min_nproc is for several hosts"},
      {{"--address=10.0.0.1"}, {"true"}, "--address is for several hosts"},
      {{"--export=NO_SUCH_VARIABLE"}, {"true"}, "is not set"},
      {{"--run_dir="}, {"true"}, "--run_dir is empty"},
      {{"--hostfile", path("none")}, {"true"}, "No such file"},
      {{"--hostfile", write_file(path("hosts"), "a:2"), "--nproc=3"}, {"true"}, "2 ranks on a"}};
  for (const auto& [flags, words, message] : cases) {
    EXPECT_THAT(Running(launcher_over("a", flags, words)).finish(), ExitsWith(2, message));
  }
}

TEST_P(AnyProgramTest, UnderAWrapperScriptStillGetsTheStopSignalAndTimeToSave) {
  const std::string text = R"(sh -c 'trap "sleep 0.3; : >\"$1/saved$RANK\"; exit" ALRM
      : >"$1/up$RANK"; while :; do sleep 0.05; done' sh "$1"; echo unreached)";
  Running job(script("a", {"--stop_signal=SIGALRM"}, text));
  wait_for_both("a");
  job.send(SIGTERM);
  EXPECT_THAT(job.finish(), ExitsWith(75, ""));
  EXPECT_THAT(local_file_system().list(path("a")), testing::IsSupersetOf({"saved0", "saved1"}));
}

TEST_P(AnyProgramTest, KeepsItsLinesWholeAndTakesAnyNumberOfWords) {
  Words words = {"sh", "-c", R"(seq -f "rank$RANK-$#-%g" 50000)", "sh"};
  words.resize(words.size() + 6000, std::string(40, 'w'));
  const Words lines =
      split_list(Running(launcher_over("a", {"--nproc=2"}, words)).finish().out, '\n');
  ASSERT_EQ(lines.size(), 100000);
  std::array<int, 2> counts = {};
  for (const std::string& line : lines) {
    const int rank = line.starts_with("rank1") ? 1 : 0;
    ASSERT_EQ(line, fmt::format("rank{}-6000-{}", rank, ++counts.at(rank)));
  }
}

TEST_P(AnyProgramTest, IsSupervisedWhileNobodyReadsItsOutput) {
  ASSERT_EQ(::mkfifo(path("pager").c_str(), 0600), 0);
  const FileDescriptor pager(::open(path("pager").c_str(), O_RDWR | O_CLOEXEC));
  launcher::Command command =
      script("a", {}, R"(trap 'exit 0' TERM; seq 3000000; : >"$1/up$RANK"; sleep 1000 & wait)");
  command.words.insert(command.words.begin(), {"sh", "-c", R"(exec "$@" >"$0")", path("pager")});
  Running job(command);
  wait_for_both("a");
  job.send(SIGTERM);
  EXPECT_EQ(job.finish().code, 75);
  EXPECT_THAT(read_file(RunDirectory(path("a")).log(1, 1)), testing::EndsWith("\n3000000\n"));
}

}  // namespace lockstep
