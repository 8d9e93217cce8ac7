#include "checkpoint/reader.h"
#include "tests/e2e/model_kind_test.h"

namespace lockstep {

/// A line is fitted within a few steps. The rate then goes on rising, past what SGD can bear.
class DivergenceTest : public ModelKindTest {
 protected:
  DivergenceTest() {
    std::string rows = "x,label\n";
    for (int row = 0; row < 48; ++row) {
      const double x = row % 2 == 0 ? 1 : -1;
      rows += fmt::format("{},{}\n", x, 3 * x + 0.01 * (row % 7));
    }
    write_file(path("job.pbtxt"), fmt::format(R"(
      data {{ train: {:?} feature {{ name: "x" numbers {{}} }} }}
      model {{ layer {{ linear {{ bias: false }} }} loss: SQUARED_ERROR }}
      optimizer {{ sgd {{}} learning_rate: 1.2 schedule {{ warmup_steps: 60 }} }}
      train {{ epochs: 40 batch_size: 8 lanes: 2 }})",
                                              write_file(path("line.csv"), rows)));
  }

  double rmse(const std::string& model) const {
    return lines_of(infer("eval", model, path("line.csv"))).at(0).at("rmse");
  }
  checkpoint::Manifest manifest(const std::string& model) const {
    return checkpoint::Reader(local_file_system(), path(model)).manifest();
  }
};
ON_BOTH_DEVICES(DivergenceTest);

TEST_P(DivergenceTest, AFiniteExplosionEndsTheRunWithGoodWeightsThoughNothingWasSaved) {
  for (const std::string valid : {"", "0.25"}) {
    const std::string run = "run" + valid;
    const Outcome outcome = train(run, {"data.valid_fraction=" + valid});
    EXPECT_THAT(outcome, AllOf(ExitsWith(3, "far above"), ExitsWith(3, "model has good weights")));
    EXPECT_EQ(status(run).state, RunStatus::State::kFailed);
    EXPECT_LT(rmse(run + "/model"), 0.1);
    EXPECT_GT(manifest(run + "/model").diverged_at_step(), manifest(run + "/model").metrics_step());
    EXPECT_EQ(manifest(run + "/model").metrics().empty(), valid.empty());
  }
}

TEST_P(DivergenceTest, SoDoesALossThatIsNotFinite) {
  EXPECT_THAT(train("a", {"optimizer.learning_rate=1000", "optimizer.schedule.warmup_steps=20000",
                          "train.epochs=1000"}),
              ExitsWith(3, "has good weights"));
  EXPECT_LT(rmse("a/model"), 0.1);
}

TEST_P(DivergenceTest, TheStepDependsOnNeitherRanksNorStopsAndASoundCheckpointIsLeft) {
  const Words job = {"checkpoint.every_steps=4", "checkpoint.keep=1"};
  ASSERT_EQ(train("calm", job).code, 3);
  const int64_t end = manifest("calm/model").diverged_at_step();
  ASSERT_EQ(train("a", with(job, fmt::format("--stop_at_step={}", end - 3)), 2).code, 75);
  EXPECT_THAT(train("a", job), ExitsWith(3, fmt::format("diverged at step {}:", end)));

  const std::string oldest = "a/checkpoints/" + checkpoints("a").front();
  EXPECT_EQ(manifest(oldest).stability().excess(), 0);
  EXPECT_THAT(train("a", {"--resume_from=" + path(oldest), "optimizer.learning_rate=0.1",
                          "--allow_change=optimizer"}),
              Succeeds());
  EXPECT_LT(rmse("a/model"), 0.1);
}

TEST_P(DivergenceTest, NeitherAStopNorAValidationOutlierCostsTheGoodWeights) {
  ASSERT_EQ(train("calm").code, 3);
  for (const int64_t step : {int64_t{40}, manifest("calm/model").diverged_at_step() - 3}) {
    const std::string run = fmt::format("stopped{}", step);
    ASSERT_EQ(train(run, {fmt::format("--stop_at_step={}", step)}).code, 75);
    EXPECT_EQ(train(run).code, 3);
    EXPECT_LT(rmse(run + "/model"), 0.1);
  }
  EXPECT_EQ(train("a", {"data.valid=" + write_file(path("odd.csv"), "x,label\n1,3\n0,500\n")}).code,
            3);
  EXPECT_LT(rmse("a/model"), 0.1);
}

TEST_P(DivergenceTest, AWreckDoesNotBecomeTheYardstickOnOtherRows) {
  ASSERT_EQ(train("a", {"checkpoint.every_steps=1"}).code, 3);
  write_file(path("line.csv"), read_file(path("line.csv")) + "1,3\n");
  EXPECT_EQ(train("a", {"optimizer.learning_rate=1e-4", "--allow_change=data,optimizer"}).code, 3);
}

TEST_P(DivergenceTest, ARunThatEndsAsAWreckIsNoSuccess) {
  EXPECT_THAT(train("a", {"optimizer.schedule=", "train.epochs=1"}),
              ExitsWith(3, "that of an untrained one"));
  EXPECT_FALSE(local_file_system().exists(path("a/model")));
}

TEST_P(DivergenceTest, TheSameDirectoryTakesALowerRateAndTheSalvageIsNoStartingPoint) {
  ASSERT_EQ(train("a").code, 3);
  ASSERT_THAT(train("a", {"optimizer.learning_rate=0.1"}), Succeeds());
  ASSERT_THAT(train("calm", {"optimizer.learning_rate=0.1"}), Succeeds());
  expect_identical("a", "calm");
}

TEST_P(DivergenceTest, MoreEpochsThatDivergeLeaveTheFinishedModel) {
  ASSERT_THAT(train("a", {"train.epochs=5"}), Succeeds());
  const Floats finished = weights("a");
  EXPECT_EQ(train("a").code, 3);
  EXPECT_EQ(weights("a"), finished);
}

}  // namespace lockstep
