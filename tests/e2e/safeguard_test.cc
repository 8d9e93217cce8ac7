#include <sys/stat.h>

#include "tests/e2e/job_test.h"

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

TEST_P(SafeguardTest, RanksThatDisagreeOnDataOrConfigAreRefused) {
  for (const std::string& difference :
       {"data.train=" + write_rows("stale.csv", 28), std::string("seed=2")}) {
    launcher::Command command = trainer("a", {}, 1);
    const Words second = trainer("a", {difference}).words;
    command.words.insert(command.words.end(), {":", "-np", "1"});
    command.words.insert(command.words.end(), second.begin(), second.end());
    EXPECT_THAT(Running(command).finish(),
                ExitsWith(2, difference == "seed=2" ? "another config" : "other data"));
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
  const std::string other = "data.valid=" + write_rows("other.csv", 40);
  ASSERT_THAT(train("fresh", {other}), Succeeds());
  ASSERT_THAT(train("a"), Succeeds());
  ASSERT_THAT(train("a", {other, "--allow_change=data.valid"}), Succeeds());
  EXPECT_EQ(status("a").metrics, status("fresh").metrics);
}

TEST_P(SafeguardTest, APipeOrALeakedLabelIsRefused) {
  ASSERT_EQ(mkfifo(path("pipe").c_str(), 0600), 0);
  EXPECT_THAT(train("a", {"data.train=" + path("pipe")}), ExitsWith(2, "is not a regular file"));
  EXPECT_THAT(train("a", {"data.label=Text"}), ExitsWith(2, "is the label"));
}

}  // namespace lockstep
