// The launcher in torchrun's place. Its Python is a shell script; tests/python has the real one.

#include <fcntl.h>

#include <cstdlib>
#include <filesystem>

#include "base/process.h"
#include "base/text.h"

#include "tests/e2e/loopback_hosts_test.h"

namespace lockstep {

class ScriptTest : public LoopbackHostsTest {
 protected:
  ScriptTest() {
    write_script("python", R"(shift; [ "$1" = -m ] && exec echo module "$@"; exec sh "$@")");
  }

  /// `launcher WORDS`, in the test's folder, where train.py holds shell commands.
  launcher::Command command(const Words& words, const std::string& text = "") const {
    write_file(path("train.py"), text);
    Words all = {"sh", "-c", R"(cd "$0" && exec "$@")", path(""), program("launcher")};
    all.insert(all.end(), words.begin(), words.end());
    return {all, {temporary_files_here(), "PYTHON_EXEC=" + path("python")}};
  }
  Outcome launch(const Words& words, const std::string& text = "") const {
    return Running(command(words, text)).finish();
  }
  static Words lines_of(const Outcome& outcome) {
    EXPECT_THAT(outcome, Succeeds());
    Words lines = split_list(outcome.out, '\n');
    std::ranges::sort(lines);
    return lines;
  }
};
INSTANTIATE_TEST_SUITE_P(, ScriptTest, testing::Values(Device::kCpu), [](auto&) { return "cpu"; });

TEST_P(ScriptTest, GetsAllWordsAfterItsNameAndTheRanksThatTorchrunWouldStart) {
  const std::string text = R"(echo $RANK/$WORLD_SIZE "$@")";
  EXPECT_THAT(lines_of(launch({"--standalone", "--nnode=1", "--nproc-per-node", "2", "train.py",
                               "--help", "--nproc", "5", "--", "a=b"},
                              text)),
              ElementsAre("0/2 --help --nproc 5 -- a=b", "1/2 --help --nproc 5 -- a=b"));
  EXPECT_THAT(lines_of(launch({"train.py"}, text)), ElementsAre("0/1"));
  EXPECT_THAT(lines_of(launch({"--nproc=2", "--nnodes=1", "train.py"}, text)), testing::SizeIs(2));
  EXPECT_THAT(lines_of(launch({"-m", "status", "-m"})), ElementsAre("module -m status -m"));
  EXPECT_THAT(lines_of(launch({"--no_python", "echo", "a"})), ElementsAre("a"));

  launcher::Command by_variable = command({"train.py"}, text);
  by_variable.variables.emplace_back("PET_NPROC_PER_NODE=3");
  EXPECT_THAT(lines_of(Running(by_variable).finish()), testing::SizeIs(3));
}

TEST_P(ScriptTest, CountsGpusOrElseCores) {
  const auto ranks = [&](const std::string& count, const std::string& gpus) {
    write_script("probe", fmt::format("printf '{}'", gpus));
    launcher::Command launching =
        command({"--nproc-per-node", count, "--no-python", "sh", "-c", "echo $WORLD_SIZE"});
    // The launcher asks the trainer that is beside it.
    std::filesystem::copy_file(program("launcher"), path("launcher"),
                               std::filesystem::copy_options::skip_existing);
    std::filesystem::rename(path("probe"), path("trainer"));
    launching.words[4] = path("launcher");
    return Running(launching).finish();
  };
  if (environment("LOCKSTEP_BUNDLE")) GTEST_SKIP() << "a bundle's programs cannot be copied";
  EXPECT_EQ(ranks("gpu", R"(a\nb\nc\n)").out, "3\n3\n3\n");
  EXPECT_EQ(ranks("auto", R"(a\n)").out, "1\n");
  EXPECT_THAT(ranks("gpu", ""), ExitsWith(2, "no GPU is to be found"));
  const std::string cores = Running({{"env", "-u", "OMP_NUM_THREADS", "nproc"}}).finish().out;
  EXPECT_THAT(ranks("auto", "").out, testing::StartsWith(cores));
}

TEST_P(ScriptTest, OtherArgumentsGetAnotherRunDirectory) {
  const auto run_dir = [&](const Words& words) {
    return launch(words, "echo $LOCKSTEP_RUN_DIR").out;
  };
  EXPECT_EQ(run_dir({"./train.py"}), "runs/train.py\n");
  EXPECT_EQ(run_dir({"train.py", "--lr", "1"}),
            run_dir({"--standalone", path("train.py"), "--lr", "1"}));
  EXPECT_NE(run_dir({"train.py", "--lr", "1"}), run_dir({"train.py", "--lr", "2"}));
}

TEST_P(ScriptTest, ItsExitCodesAreAllFailures) {
  for (const std::string code : {"2", "3", "75"}) {
    EXPECT_THAT(launch({"--max-restarts=1", "--run_dir", code, "train.py"}, "exit " + code),
                ExitsWith(1, "exited with code " + code));
    EXPECT_EQ(status(code).restarts, 1);
  }
}

TEST_P(ScriptTest, AnExceptionThatRepeatsEndsTheJobUnlessRestartsAreCounted) {
  const std::string traceback =
      "Traceback (most recent call last):\n  File \"t.py\"\nNameError: x\n";
  const std::string text = fmt::format("printf '{}' >&2; exit 1", traceback);
  const Outcome outcome = launch({"--run_dir=a", "train.py"}, text);
  EXPECT_THAT(outcome, ExitsWith(1, "another attempt would end the same way"));
  EXPECT_THAT(outcome.err, testing::EndsWith("NameError: x\n" + traceback));
  EXPECT_EQ(status("a").restarts, 1);
  EXPECT_EQ(launch({"--run_dir=b", "--max-restarts=2", "train.py"}, text).code, 1);
  EXPECT_EQ(status("b").restarts, 2);
  EXPECT_EQ(launch({"--run_dir=c", "train.py"}, "echo 'train.py: error: no --lr' >&2; exit 2").code,
            1);
  EXPECT_EQ(status("c").restarts, 0);
  const std::string killed =
      fmt::format("printf '{}' >&2; [ $TORCHELASTIC_RESTART_COUNT = 2 ] || kill -9 $$", traceback);
  EXPECT_THAT(launch({"--run_dir=d", "train.py"}, killed), Succeeds());
}

TEST_P(ScriptTest, ARecordedExceptionIsTheCauseThoughNothingIsPrinted) {
  const std::string text = R"(printf %s '{"message": {"extraInfo": {"py_callstack":
      "Traceback (most recent call last):\n  File\nKeyError: 1\n"}}}' >"$TORCHELASTIC_ERROR_FILE"; exit 1)";
  EXPECT_THAT(launch({"--max-restarts=0", "train.py"}, text).err,
              testing::EndsWith("  File\nKeyError: 1\n"));
}

TEST_P(ScriptTest, OutputIsLabelledHiddenAndLoggedAsTheFlagsSay) {
  const std::string text = "printf 'a\\nb'; sleep 0.3; echo $RANK; echo e$RANK >&2";
  const Outcome outcome = launch({"--nproc-per-node=3", "-t1", "-r", "0:2", "--role=w",
                                  "--local-ranks-filter=0", "--log-dir", "logs", "train.py"},
                                 text);
  EXPECT_EQ(outcome.out, "[w0]:a\n[w0]:b0\n");
  EXPECT_THAT(outcome.err, Not(testing::ContainsRegex("e[0-2]\n")));
  const std::string own = path("logs/" + local_file_system().list(path("logs")).at(0));
  EXPECT_EQ(read_file(own + "/attempt_0/2/stdout.log"), "a\nb2\n");
  EXPECT_EQ(read_file(own + "/attempt_0/0/stderr.log"), "e0\n");
}

TEST_P(ScriptTest, GetsItsPortAndNoVariableOfMpis) {
  const std::string text = "echo $MASTER_PORT $(env | grep -cE '^(OMPI|PMIX?)_')";
  launcher::Command launching = command({"--master_port", "29555", "train.py"}, text);
  launching.variables.emplace_back("PMI_SIZE=8");
  EXPECT_EQ(Running(launching).finish().out, "29555 0\n");
  EXPECT_EQ(launch({"--rdzv-endpoint=localhost:29556", "--", "sh", "train.py"}, text).out,
            "29556 0\n");
}

TEST_P(ScriptTest, ATrainerAfterTheDashesNeedsMpi) {
  const auto wrapped = [&](const std::string& run, const Words& flags) {
    return Running(launcher_over(run, flags, trainer(run).words)).finish();
  };
  EXPECT_THAT(wrapped("a", {"--nproc=2"}), ExitsWith(2, "give the launcher --mpi"));
  EXPECT_THAT(wrapped("b", {"--nproc=2", "--mpi"}), Succeeds());
}

TEST_P(ScriptTest, RankZeroReadsAPipe) {
  launcher::Command launching = command({"--nproc-per-node=2", "train.py"}, "echo $RANK $(cat)");
  launching.words[2] = R"(cd "$0" && echo typed | "$@")";
  EXPECT_THAT(lines_of(Running(launching).finish()), ElementsAre("0 typed", "1"));
}

TEST_P(ScriptTest, RankZeroReadsTheTerminalAndWaitingThereIsNoSilence) {
  const FileDescriptor terminal(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  ASSERT_TRUE(terminal && ::unlockpt(terminal.get()) == 0);
  launcher::Command launching = command({"--silence_timeout=1", "--max-restarts=0", "train.py"},
                                        "echo '(Pdb)' >&2; read -r word; echo $word");
  // It becomes the launcher's controlling terminal, of which the rank is a background process.
  launching.words[2] =
      fmt::format(R"(cd "$0" && exec setsid -wc "$@" <>{})", ::ptsname(terminal.get()));
  Running job(launching);
  wait_until("the prompt", [&] { return job.err().find("(Pdb)") != std::string::npos; });
  ::sleep(2);
  ASSERT_EQ(::write(terminal.get(), "next\n", 5), 5);
  EXPECT_THAT(lines_of(job.finish()), ElementsAre("next"));
}

TEST_P(ScriptTest, SilenceOfAllRanksIsAHang) {
  const std::string text = R"([ $TORCHELASTIC_RESTART_COUNT = 0 ] && exec sleep 1000
      for i in $(seq 30); do [ $RANK = 0 ] && echo .; sleep 0.1; done)";
  EXPECT_THAT(
      launch({"--nproc-per-node=2", "--silence_timeout=2", "--run_dir=a", "train.py"}, text),
      ExitsWith(0, "no rank printed anything for --silence_timeout=2 s"));
  EXPECT_EQ(status("a").restarts, 1);
}

TEST_P(ScriptTest, NodesComeFromTheHostfile) {
  list_hosts("127.0.0.2\n127.0.0.3 slots=5\n127.0.0.4\n");
  write_file(path("train.py"), "echo $RANK $GROUP_RANK $LOCAL_RANK $(env | grep -c ^OMPI_)");
  const launcher::Command launching =
      over_loopback({{program("launcher"), "--nnodes=2", "--nproc-per-node=2", "--hostfile",
                      path("hosts"), "--run_dir", path("a"), path("train.py")},
                     {temporary_files_here(), "PYTHON_EXEC=" + path("python")}});
  EXPECT_THAT(lines_of(Running(launching).finish()),
              ElementsAre("0 0 0 0", "1 0 1 0", "2 1 0 0", "3 1 1 0"));
}

TEST_P(ScriptTest, WhatCannotBeHonouredNamesOurWay) {
  const std::vector<std::pair<Words, std::string>> cases = {
      {{"--nnodes=2", "train.py"}, "in a Slurm job or with --hostfile"},
      {{"--node_rank", "1", "train.py"}, "one launcher starts the ranks of all hosts"},
      {{"--rdzv-endpoint=head:1", "train.py"}, "one launcher starts the ranks of all hosts"},
      {{"--rdzv-backend=etcd", "train.py"}, "--hostfile"},
      {{"--local-addr=a", "train.py"}, "--address"},
      {{"--shutdown-timeout", "5", "train.py"}, "--grace"},
      {{"--nproc-per-node=many", "train.py"}, "gpu, cpu or auto"},
      {{"--nproc-per-node=2", "--nproc=2", "train.py"}, "--nproc counts the ranks of all hosts"},
      {{"--nnodes=3:2", "train.py"}, "MIN:MAX"},
      {{"--tee=4", "train.py"}, "--tee takes a whole number from 0 to 3"},
      {{"--master-port=70000", "train.py"}, "--master-port takes"},
      {{"--log-dir"}, "--log-dir needs a value"},
      {{"-m", "--no-python", "a"}, "cannot go with --no-python"},
      {{"--nproc-per-nod3", "2", "train.py"}, "unknown flag"},
      {{"python3", "train.py"}, "write `-- python3`"},
      {{"--tee=3", "--config", path("job.pbtxt")}, "--tee is for a script"}};
  for (const auto& [words, message] : cases) EXPECT_THAT(launch(words), ExitsWith(2, message));
}

}  // namespace lockstep
