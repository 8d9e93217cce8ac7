#include "base/hash.h"
#include "checkpoint/store.h"
#include "tests/e2e/job_test.h"

namespace lockstep {

using RanksTest = JobTest;
ON_BOTH_DEVICES(RanksTest);

TEST_P(RanksTest, NoRankValidatesOnACopyOfATrainingRow) {
  std::string rows = "text,label\n";
  for (int row = 0; row < 180; ++row) {
    rows += fmt::format("own{},class{}\n", row % 60, hash(std::to_string(row % 60)) % 2);
  }
  const Words copied = {"data.train=" + write_file(path("copied.csv"), rows),
                        "data.valid=", "data.valid_fraction=0.4", "train.best_metric=last",
                        "data.feature[0].text.min_count=1"};
  ASSERT_THAT(train("grouped", copied, 2), Succeeds());
  EXPECT_LT(logged("grouped", "valid", "accuracy").back(), 0.75);
  Words ungrouped = copied;
  ungrouped.emplace_back("data.group_copies=false");
  ASSERT_THAT(train("flattered", ungrouped), Succeeds());
  EXPECT_GT(logged("flattered", "valid", "accuracy").back(), 0.85);

  const std::string both = read_file(path("valid.csv")) + "w1 own1 hint1,class1\n";
  ASSERT_THAT(train("file", {"data.valid=" + write_file(path("both.csv"), both)}, 2),
              ExitsWith(0, "left out 1 row of"));
  EXPECT_THAT(logged("file", "valid", "examples"), Each(11));
}

// Plain SGD without clipping, so that a wrongly weighted gradient shows in the weights.
TEST_P(RanksTest, UnevenAndEmptySharesGiveTheGradientOfOneBigBatch) {
  for (const int rows : {2, 3, 4, 5, 29}) {
    const Words job = {"data.train=" + write_rows("few.csv", rows),
                       "optimizer.sgd={}",
                       "optimizer.clip_norm=",
                       "train.batch_size=4",
                       "train.best_metric=last",
                       "data.feature[0].text.min_count=1"};
    const std::string alone = fmt::format("{}on1", rows);
    ASSERT_THAT(train(alone, job), Succeeds());
    for (const int ranks : {2, 3, 4}) {
      const std::string run = fmt::format("{}on{}", rows, ranks);
      ASSERT_THAT(train(run, job, ranks), Succeeds());
      EXPECT_THAT(logged(run, "train", "loss"), Near(logged(alone, "train", "loss"), 1e-5F)) << run;
      EXPECT_THAT(weights(run), Near(weights(alone), 1e-5F)) << run;
    }
  }
}

TEST_P(RanksTest, ARankOfAnotherMpisMpirunRefusesToTrainAlone) {
  launcher::Command command = trainer("a");
  command.variables.emplace_back("PMI_SIZE=2");
  EXPECT_THAT(Running(command).finish(), ExitsWith(2, "mpirun started 2 ranks, but MPI sees 1"));
}

TEST_P(RanksTest, ARunMayChangeItsRankCount) {
  ASSERT_THAT(train("calm"), Succeeds());
  for (const auto& [ranks, step] : {std::pair{4, 3}, {3, 6}, {1, 9}}) {
    ASSERT_EQ(train("moved", {fmt::format("--stop_at_step={}", step)}, ranks).code, 75);
    EXPECT_EQ(status("moved").ranks.size(), ranks);
  }
  ASSERT_THAT(train("moved", {}, 2), Succeeds());
  EXPECT_THAT(logged("moved", "train", "loss"), Near(logged("calm", "train", "loss"), 1e-4F));
}

TEST_P(RanksTest, EvaluationCountsEachRowOnceAndHasTheSameBits) {
  for (const int rows : {101, 1031}) {
    const Words job = {"data.valid=" + write_unseen_rows("many.csv", rows),
                       "optimizer.learning_rate=1e-30", "train.epochs=1"};
    for (const int ranks : {1, 2, 3, 4}) {
      const std::string run = fmt::format("{}on{}", rows, ranks);
      ASSERT_THAT(train(run, job, ranks), Succeeds());
      EXPECT_THAT(logged(run, "valid", "examples"), ElementsAre(rows));
      EXPECT_EQ(status(run).metrics, status(fmt::format("{}on1", rows)).metrics);
    }
  }
}

TEST_P(RanksTest, ANanOnOneRankStopsAllBeforeTheUpdate) {
  // With a batch of one, rank 1 of 2 holds every example. Two of line 19's own tokens are made so
  // large that their sum overflows.
  const Words job = {"train.batch_size=1", "data.valid=", "model.layer[1].dropout.rate=0",
                     "checkpoint.every_steps=1", "data.feature[0].text.min_count=1"};
  Words first = job;
  first.emplace_back("--stop_at_step=1");
  ASSERT_EQ(train("a", first).code, 75);
  const checkpoint::Reader stored(local_file_system(), path("a/checkpoints/step-000000001"));
  const auto tensors = stored.load([](auto&) { return true; });
  const auto& tokens = stored.manifest().data().vocabulary(0).token();
  for (const char* token : {"own17", "own17 hint2"}) {
    const auto id = std::ranges::find(tokens, token) - tokens.begin() + 1;
    std::fill_n(reinterpret_cast<float*>(tensors.buffers[0].bytes.data()) + 8 * id, 8, 3e38F);
  }
  checkpoint::write_checkpoint(local_file_system(), solo_group(), stored.path(), stored.manifest(),
                               tensors.buffers, stored.attachments());

  const Outcome outcome = Running(launcher("a", job, 2)).finish();
  const int64_t last_good = status("a").step;
  EXPECT_THAT(outcome,
              ExitsWith(3, fmt::format("diverged at step {}: the loss is not finite for {}:19.",
                                       last_good + 1, path("train.csv"))));
  EXPECT_EQ(status("a").state, RunStatus::State::kFailed);
  EXPECT_EQ(checkpoints("a").back(), fmt::format("step-{:09}", last_good));
  EXPECT_EQ(logged("a", "train", "step").back(), last_good);
}

}  // namespace lockstep
