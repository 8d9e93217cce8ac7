#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "base/text.h"
#include "tests/e2e/job_test.h"
#include "tests/support/files_below.h"

namespace lockstep {

using SafeguardTest = JobTest;
INSTANTIATE_TEST_SUITE_P(, SafeguardTest, testing::Values(Device::kCpu),
                         [](auto&) { return "cpu"; });

TEST_P(SafeguardTest, FilesThatARunDidNotWriteSurviveIt) {
  for (const char* folder : {"own/checkpoints", "own/model"})
    local_file_system().make_directories(path(folder));
  write_file(path("own/status.json"), "{}");
  EXPECT_THAT(train("own"), ExitsWith(2, "it holds no run"));

  ASSERT_THAT(train("a"), Succeeds());
  write_file(path("a/model/notes.txt"), "mine");
  ASSERT_THAT(train("a", {"train.epochs=4"}), ExitsWith(0, "model.previous"));
  EXPECT_EQ(read_file(path("a/model.previous/notes.txt")), "mine");
}

TEST_P(SafeguardTest, AJobWhoseDirectoryWasMovedLeavesTheNewRunThereAlone) {
  const Words endless = {"train.epochs=1000000", "checkpoint.every_steps=0"};
  for (const auto& [run, command] : {std::pair{"alone", trainer("alone", endless)},
                                     {"launched", launcher("launched", endless, 2)}}) {
    Running old(command);
    std::vector<pid_t> processes = {old.pid()};
    for (const RunStatus::Rank& rank : wait_for_progress(run).ranks) processes.push_back(rank.pid);
    for (const pid_t pid : processes) kill(pid, SIGSTOP);
    local_file_system().rename(path(run), path(run) + "-moved");
    ASSERT_THAT(train(run), Succeeds());
    const auto before = files_below(path(run));
    for (const pid_t pid : processes) kill(pid, SIGCONT);
    const Outcome outcome = old.finish();
    EXPECT_THAT(outcome, ExitsWith(1, path(run) + " was deleted, moved away or replaced"));
    EXPECT_THAT(outcome.err, Not(HasSubstr("restarting")));
    EXPECT_TRUE(files_below(path(run)) == before) << run;
  }
}

TEST_P(SafeguardTest, AProgramWhoseDirectoryWasDeletedIsEnded) {
  Running job(launcher_over("a", {"--nproc", "1"}, {"sh", "-c", "echo begun; exec sleep 1000"}));
  const std::string log = path("a/logs/attempt-001-rank-0.log");
  wait_until("the program",
             [&] { return local_file_system().exists(log) && !read_file(log).empty(); });
  local_file_system().rename(path("a"), path("bin"));
  EXPECT_THAT(job.finish(), ExitsWith(1, "was deleted, moved away or replaced"));
  EXPECT_FALSE(local_file_system().exists(path("a")));
  EXPECT_THAT(processes_left(), IsEmpty());
}

TEST_P(SafeguardTest, ACopyOfARunResumesAndLeavesTheOriginalAlone) {
  namespace fs = std::filesystem;
  ASSERT_THAT(train("calm"), Succeeds());
  ASSERT_EQ(train("a", {"--stop_at_step=7"}).code, 75);
  const auto original = files_below(path("a"));
  fs::copy(path("a"), path("b"), fs::copy_options::recursive | fs::copy_options::create_hard_links);
  for (const char* name : {"b/.lock", "b/.attempt", "b/status.json", "b/logs"})
    fs::remove_all(path(name));
  ASSERT_THAT(train("b"), ExitsWith(0, "resumed from"));
  expect_identical("b", "calm");
  EXPECT_TRUE(files_below(path("a")) == original);
}

TEST_P(SafeguardTest, AUrlOrATildeIsRefusedBeforeAnythingIsMade) {
  local_file_system().make_directory(path("here"));
  for (const char* argument :
       {"--run_dir=s3://bucket/a", "--run_dir=~/a", "--resume_from=gs://bucket/a",
        "--dump_graph=hdfs:///a", "data.cache_dir=~/cache",
        "data.train=https://example.invalid/a.csv", "data.valid=$DATA/a.csv"}) {
    for (launcher::Command command : {trainer("a", {argument}), launcher("a", {argument}, 1)}) {
      command.words.insert(command.words.begin(), {"env", "-C", path("here")});
      EXPECT_THAT(Running(command).finish(),
                  AllOf(ExitsWith(2, split_list(argument, '=')[0] + ": "),
                        AnyOf(ExitsWith(2, "is a URL"), ExitsWith(2, "no shell has expanded"))));
    }
  }
  ASSERT_THAT(train("b"), Succeeds());
  for (const char* target : {"~", "s3://bucket"}) {
    EXPECT_THAT(Running({{"env", "-C", path("here"), program("ckpt"), "export", path("b"), target}})
                    .finish(),
                ExitsWith(2, target));
  }
  EXPECT_THAT(local_file_system().list(path("here")), IsEmpty());
  EXPECT_FALSE(local_file_system().exists(path("a")));
}

TEST_P(SafeguardTest, RanksThatDisagreeOnDataOrConfigAreRefused) {
  for (const std::string& difference :
       {"data.train=" + write_rows("stale.csv", 28), std::string("seed=2")}) {
    launcher::Command command = trainer("a", {}, 1);
    const Words second = trainer("a", {difference}).words;
    command.words.insert(command.words.end(), {":", "-np", "1"});
    command.words.insert(command.words.end(), second.begin(), second.end());
    EXPECT_THAT(Running(command).finish(),
                ExitsWith(2, difference == "seed=2" ? "different configs" : "different data"));
  }
}

TEST_P(SafeguardTest, ADamagedModelIsNoticedAndWrittenAgain) {
  ASSERT_THAT(train("a"), Succeeds());
  const Floats before = weights("a");
  damage_file(path("a/model/model.safetensors"));
  EXPECT_EQ(ckpt({"verify", path("a")}).code, 1);
  ASSERT_THAT(train("a"), Succeeds());
  EXPECT_EQ(weights("a"), before);
}

TEST_P(SafeguardTest, AModelIsNotOverwrittenOnceItsCheckpointsAreGone) {
  ASSERT_THAT(train("a"), Succeeds());
  local_file_system().remove_all(path("a/checkpoints"));
  EXPECT_THAT(train("a"), ExitsWith(0, "already finished"));
  EXPECT_THAT(train("a", {"seed=5"}), ExitsWith(2, "seed: was 1 and is now 5"));
  EXPECT_THAT(train("a", {"train.epochs=4"}), ExitsWith(2, "has no optimizer state"));
  EXPECT_THAT(train("b", {"train.epochs=4", "--resume_from", path("a/model")}),
              ExitsWith(2, "has no optimizer state"));
}

TEST_P(SafeguardTest, TheResultIsOfTheLastWeightsOnTheRowsNowGiven) {
  const std::string other =
      "data.valid=" +
      write_file(path("other.csv"), "text,label\nhint0,class0\nw1 hint1,class1\nw3,class2\n");
  const std::string last = "train.best_metric=last";
  ASSERT_THAT(train("fresh", {last, other}), Succeeds());
  ASSERT_THAT(train("a", {last}), Succeeds());
  ASSERT_THAT(train("a", {last, other, "--allow_change=data.valid"}), Succeeds());
  EXPECT_EQ(status("a").metrics, status("fresh").metrics);
}

TEST_P(SafeguardTest, APipeOrALeakedLabelIsRefused) {
  ASSERT_EQ(mkfifo(path("pipe").c_str(), 0600), 0);
  EXPECT_THAT(train("a", {"data.train=" + path("pipe")}), ExitsWith(2, "is not a regular file"));
  EXPECT_THAT(train("a", {"data.label=Text"}), ExitsWith(2, "is the label"));
}

}  // namespace lockstep
