#include <filesystem>

#include "tests/e2e/job_test.h"

namespace lockstep {

using ResumeTest = JobTest;
ON_BOTH_DEVICES(ResumeTest);

TEST_P(ResumeTest, OneCommandStartsResumesAndFindsItFinished) {
  ASSERT_THAT(train("a", {"--stop_at_step=3"}), ExitsWith(75, "after step 3 of 12"));
  EXPECT_EQ(status("a").state, RunStatus::State::kStopped);
  EXPECT_EQ(status("a").stop_reason, "--stop_at_step");
  EXPECT_THAT(train("a", {"--stop_at_step=3"}), ExitsWith(75, "after step 3 of 12"));
  const Outcome finished = train("a");
  ASSERT_THAT(finished, ExitsWith(0, "resumed from"));
  EXPECT_GT(status("a").metrics.at("accuracy"), 0.8);  // Chance is a third.
  EXPECT_THAT(checkpoints("a"), ElementsAre("step-000000010", "step-000000012"));

  const std::string before = read_file(path("a/status.json"));
  const Outcome again = train("a");
  EXPECT_THAT(again, ExitsWith(0, "already finished"));
  EXPECT_EQ(again.out, finished.out);
  EXPECT_EQ(read_file(path("a/status.json")), before);
}

TEST_P(ResumeTest, AStopAtAnyStepChangesNoBit) {
  ASSERT_THAT(train("calm"), Succeeds());
  ASSERT_EQ(logged("calm", "train", "step").size(), kSteps);
  ASSERT_THAT(logged("calm", "valid", "step"), ElementsAre(4, 8, 12));
  for (int step = 1; step < kSteps; ++step) {
    const std::string stop = fmt::format("--stop_at_step={}", step);
    const std::string run = fmt::format("once{}", step);
    ASSERT_EQ(train(run, {stop}).code, 75);
    ASSERT_THAT(train(run, {"--threads=3"}), Succeeds());
    expect_identical(run, "calm");
    ASSERT_EQ(train("always", {stop}).code, 75);
  }
  ASSERT_THAT(train("always"), Succeeds());
  expect_identical("always", "calm");
}

TEST_P(ResumeTest, NorDoesItOnSeveralRanks) {
  for (const int ranks : {2, 3}) {
    const std::string calm = fmt::format("calm{}", ranks);
    const std::string run = fmt::format("stopped{}", ranks);
    ASSERT_THAT(train(calm, {}, ranks), Succeeds());
    for (const int step : {2, 4, 5, 11}) {
      ASSERT_EQ(train(run, {fmt::format("--stop_at_step={}", step)}, ranks).code, 75);
    }
    ASSERT_THAT(train(run, {}, ranks), Succeeds());
    expect_identical(run, calm);
  }
}

TEST_P(ResumeTest, FallsBackPastDamageAndRefusesWhenAllIsDamaged) {
  ASSERT_THAT(train("calm", {}, 2), Succeeds());
  for (const std::string run : {"one", "all"}) {
    ASSERT_EQ(train(run, {"--stop_at_step=7"}, 2).code, 75);
    damage_file(path(run + "/checkpoints/step-000000007/shard-00000.safetensors"));
  }
  ASSERT_THAT(train("one", {}, 2), ExitsWith(0, "warning: skipped a damaged checkpoint"));
  expect_identical("one", "calm");

  damage_file(path("all/checkpoints/step-000000005/manifest.pb"));
  EXPECT_THAT(train("all", {}, 2), ExitsWith(2, "every checkpoint is damaged"));
  EXPECT_EQ(logged("all", "train", "step").size(), 7);
}

TEST_P(ResumeTest, AChangeIsRefusedByNameUnlessAllowed) {
  ASSERT_EQ(train("a", {"--stop_at_step=6", "train.best_metric=last"}).code, 75);
  const std::string wider = "model.layer[0].embedding.dim=9";
  const std::string other_rows = "data.train=" + write_rows("other.csv", 10);
  EXPECT_THAT(train("a", {wider}), ExitsWith(2, "embedding.dim: was 8 and is now 9"));
  EXPECT_THAT(train("a", {wider, "--allow_change=model"}), ExitsWith(2, "but the model needs"));
  EXPECT_THAT(train("a", {other_rows}), ExitsWith(2, "--allow_change=data.train"));
  EXPECT_THAT(train("a", {"optimizer.learning_rate=1"}), ExitsWith(2, "was 0.05 and is now 1"));
  EXPECT_EQ(status("a").state, RunStatus::State::kStopped);

  // At a rate of next to nothing the weights stay put, which shows that the rate reaches the
  // update.
  ASSERT_THAT(ckpt({"export", path("a"), path("before/model")}), Succeeds());
  ASSERT_THAT(train("a", {"optimizer.learning_rate=1e-30", other_rows,
                          "--allow_change=optimizer.learning_rate,data.train"}),
              Succeeds());
  EXPECT_EQ(weights("a"), weights("before"));
}

TEST_P(ResumeTest, AcceptsMovedDataAndOtherCheckpointSettings) {
  ASSERT_THAT(train("calm"), Succeeds());
  ASSERT_EQ(train("a", {"--stop_at_step=6"}).code, 75);
  std::filesystem::rename(path("train.csv"), path("moved.csv"));
  std::filesystem::rename(path("a"), path("b"));
  ASSERT_THAT(train("b", {"data.train=" + path("moved.csv"), "checkpoint.every_seconds=1e-9",
                          "checkpoint.keep=99"}),
              Succeeds());
  // The clock starts no save while one is under way, so the steps in between vary.
  EXPECT_THAT(checkpoints("b"),
              testing::IsSupersetOf({"step-000000005", "step-000000007", "step-000000012"}));
  expect_identical("b", "calm");
}

TEST_P(ResumeTest, MoreEpochsStretchTheScheduleFromThereOn) {
  ASSERT_THAT(train("a"), Succeeds());
  ASSERT_THAT(train("a", {"train.epochs=4"}), Succeeds());
  const Floats rates = logged("a", "train", "learning_rate");
  ASSERT_EQ(rates.size(), 16);
  EXPECT_FLOAT_EQ(rates[11], 0.05F / 9);
  EXPECT_FLOAT_EQ(rates[12], 0.05F / 10);
  EXPECT_FLOAT_EQ(rates[13], 0.05F * 3 / 13);
  EXPECT_THAT(ckpt({"inspect", path("a/model")}).out, HasSubstr("reached step 16"));
}

TEST_P(ResumeTest, ResumeFromStartsANewRunAndThenResumesThat) {
  ASSERT_THAT(train("a"), Succeeds());
  const std::string from = "--resume_from=" + path("a/checkpoints/step-000000010");
  ASSERT_EQ(train("b", {from, "--stop_at_step=11"}).code, 75);
  ASSERT_THAT(train("b", {from}), ExitsWith(0, "b/checkpoints/step-000000011"));
  EXPECT_THAT(logged("b", "train", "step"), ElementsAre(11, 12));
  EXPECT_EQ(weights("b"), weights("a"));
}

}  // namespace lockstep
