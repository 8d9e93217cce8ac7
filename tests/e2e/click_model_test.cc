#include "tests/e2e/model_kind_test.h"

namespace lockstep {

/// A click follows from the user and the price. Tags are noise, of any length or absent.
class ClickModelTest : public ModelKindTest {
 protected:
  ClickModelTest() {
    write_file(path("job.pbtxt"),
               fmt::format(R"(
      data {{
        format: SLOTS train: {:?} valid: {:?} label: "click" group_copies: false
        feature {{ name: "ids" ids {{ columns: ["user", "tags"] buckets: 1000 }} }}
        feature {{ name: "price" numbers {{ transform: STANDARDIZE }} }}
      }}
      model {{
        layer {{ input: "ids" embedding {{ dim: 4 }} }}
        layer {{ sequence_pool {{ pooltype: SUM }} }}
        layer {{ dropout {{ rate: 0.1 }} }}
        layer {{ name: "pooled" flatten {{}} }}
        layer {{ input: ["pooled", "price"] concat {{}} }}
        layer {{ linear {{ units: 8 activation: RELU }} }}
        layer {{ linear {{}} }}
        loss: BINARY_CROSS_ENTROPY
      }}
      optimizer {{ adagrad {{}} learning_rate: 0.2 }}
      train {{ epochs: 3 batch_size: 64 log_every: 1 }})",
                           write_clicks("train.txt", 250), write_clicks("valid.txt", 601)));
  }

  std::string write_clicks(const std::string& name, int count) {
    std::string text;
    for (int row = 0; row < count; ++row) {
      const uint64_t user = engine_() % 6;
      const uint64_t price = 1000 + engine_() % 100;
      text +=
          fmt::format("click:{:d} worth:{} price:{} user:{}", user % 2 == 0 && price < 1070,
                      user % 2 + static_cast<double>(price - 1000) / 100, price, UINT64_MAX - user);
      for (auto tags = engine_() % 4; tags > 0; --tags)
        text += fmt::format(" tags:{}", engine_() % 5);
      text += '\n';
    }
    return write_file(path(name), text);
  }
};
ON_BOTH_DEVICES(ClickModelTest);

using ClickModelGpuTest = ClickModelTest;
ON_THE_GPU(ClickModelGpuTest);

TEST_P(ClickModelGpuTest, FollowsTheCpu) { expect_the_cpus_losses({}); }

TEST_P(ClickModelTest, ResumesExactly) { expect_exact_resumes({}, {1, 4, 9}); }

TEST_P(ClickModelTest, WithLanesAnyNumberOfRanksGivesTheSameBits) {
  expect_same_bits_on_any_ranks({"train.mode=STATIC"});
}

TEST_P(ClickModelTest, SeveralBucketsGiveTheGradientOfOneBatch) {
  const Words wide = {"model.layer[2].linear={units:600}", "model.layer[5].linear.units=1024",
                      "optimizer.sgd={}", "optimizer.learning_rate=0.05", "train.epochs=1"};
  ASSERT_THAT(train("alone", wide), Succeeds());
  ASSERT_THAT(train("allreduce", with(wide, "train.mode=STATIC"), 3), Succeeds());
  for (const int ranks : {1, 2, 3}) {
    ASSERT_THAT(train(std::to_string(ranks), with(wide, "train.lanes=5"), ranks), Succeeds());
    expect_identical(std::to_string(ranks), "1");
  }
  for (const char* run : {"allreduce", "1"}) {
    EXPECT_THAT(logged(run, "train", "loss"), Near(logged("alone", "train", "loss"), 1e-5F));
    EXPECT_THAT(logged(run, "valid", "loss"), Near(logged("alone", "valid", "loss"), 1e-5F));
  }
}

TEST_P(ClickModelTest, LearnsAndPredictsThePositiveLabelsProbability) {
  const std::string input =
      write_file(path("new.txt"),
                 fmt::format("user:{0} price:1001\nuser:{0} price:1099\ntags:9\n", UINT64_MAX));
  for (const std::string positive : {"1", "0"}) {
    ASSERT_THAT(train(positive, {"train.epochs=20", "data.positive_label=" + positive}),
                Succeeds());
    EXPECT_GT(status(positive).metrics.at("auc"), 0.98);
    expect_eval_agrees(positive, path("valid.txt"));
    const auto lines =
        lines_of(infer("predict", positive, input, {"--all_scores", "--keep_columns=price"}));
    ASSERT_EQ(lines.size(), 3);
    EXPECT_EQ(lines[0].at("label"), "1");
    EXPECT_EQ(lines[1].at("label"), "0");
    EXPECT_EQ(lines[1].at("price"), "1099");
    EXPECT_GT(lines[0].at("scores").at("1"), 0.9);
    for (const auto& line : lines) EXPECT_EQ(line.at("score"), line.at("scores").at(positive));
  }
}

TEST_P(ClickModelTest, RegressionPredictsTheValue) {
  ASSERT_THAT(train("a", {"model.loss=SQUARED_ERROR", "data.label=worth", "train.epochs=40"}),
              Succeeds());
  EXPECT_LT(status("a").metrics.at("rmse"), 0.15);
  expect_eval_agrees("a", path("valid.txt"));
  const std::string input =
      write_file(path("new.txt"), fmt::format("user:{} price:1050\n", UINT64_MAX - 1));
  EXPECT_NEAR(lines_of(infer("predict", "a", input)).at(0).at("score").get<double>(), 1.5, 0.2);
}

TEST_P(ClickModelTest, ABadRowIsCountedAndKeepsItsPlaceAmongThePredictions) {
  write_file(path("train.txt"), read_file(path("train.txt")) + "click:1 price:cheap\n");
  EXPECT_THAT(train("a"),
              ExitsWith(2, "train.txt:251: column \"price\": \"cheap\" is not a number"));
  EXPECT_THAT(train("a", {"data.max_bad_rows=1", "--stop_at_step=1"}, 2),
              ExitsWith(75, "skipped 1 malformed row"));
  EXPECT_THAT(train("a", {"data.max_bad_rows=1"}), ExitsWith(0, "skipped 1 malformed row"));

  const std::string input = write_file(path("new.txt"), "price:1\nprice:x\nprice:2\nprice:y\n");
  EXPECT_THAT(infer("predict", "a", input), ExitsWith(2, "new.txt:4"));
  const Outcome outcome = infer("predict", "a", input, {"data.max_bad_rows=2"});
  EXPECT_THAT(outcome.err, HasSubstr("2 malformed rows"));
  const auto lines = lines_of(outcome);
  ASSERT_EQ(lines.size(), 4);
  EXPECT_THAT(lines[1].at("error").get<std::string>(), HasSubstr("new.txt:2"));
  EXPECT_FALSE(lines[1].contains("score"));
  EXPECT_TRUE(lines[2].contains("score"));
  EXPECT_THAT(infer("predict", "a", input, {"data.feature[0].ids.buckets=5"}),
              ExitsWith(2, "would change the model"));
}

TEST_P(ClickModelTest, AnExactPositiveLabelCannotChangeItsCase) {
  std::string rows;
  for (int row = 0; row < 200; ++row) {
    rows +=
        fmt::format("click:{} price:{} user:{} tags:1\n", row % 2 == 0 ? "y" : "Y", row, row % 6);
  }
  const Words job = {"data.train=" + write_file(path("cased.txt"), rows),
                     "data.valid=", "data.exact_labels=true", "--allow_change=data",
                     "--stop_at_step=1"};
  ASSERT_THAT(train("a", with(job, "data.positive_label=y")), ExitsWith(75, ""));
  EXPECT_THAT(train("a", with(job, "data.positive_label=Y")),
              ExitsWith(2, "the positive label cannot change"));
}

TEST_P(ClickModelTest, MistakesAreNamed) {
  EXPECT_THAT(train("a", {"model.layer[1].dropout={}"}), ExitsWith(2, "pool them first"));
  EXPECT_THAT(train("a", {"model.layer[3].dropout={}"}),
              ExitsWith(2, "\"pooled\" and \"price\" have different rows"));
  EXPECT_THAT(train("a", {"model.layer[0].input=price"}),
              ExitsWith(2, "is not a feature of text or ids"));
  EXPECT_THAT(train("a", {"data.cache_dir=" + path("train.txt/cache")}),
              ExitsWith(2, "data.cache_dir"));
  ASSERT_THAT(train("a", {"--stop_at_step=1"}), ExitsWith(75, ""));
  EXPECT_THAT(train("a", {"data.positive_label=0", "--allow_change=data"}),
              ExitsWith(2, "the positive label cannot change"));
  EXPECT_THAT(train("a", {"data.feature[1].numbers.transform=NONE", "--allow_change=data"}),
              ExitsWith(2, "transform of the feature \"price\" cannot change"));
}

}  // namespace lockstep
