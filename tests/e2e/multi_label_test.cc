#include "lockstep/model.h"
#include "tests/e2e/model_kind_test.h"

namespace lockstep {

using testing::Contains;
using testing::Field;
using testing::Truly;
using testing::UnorderedElementsAre;

/// A row has the label of each hint among its words. Rows and labels are weighted.
class MultiLabelTest : public ModelKindTest {
 protected:
  MultiLabelTest() {
    write_file(path("job.pbtxt"),
               fmt::format(R"(
      data {{
        train: {:?} valid: {:?} label_separator: "|" weight: "w" class_weights: BALANCED
        feature {{ name: "text" text {{ char_ngrams {{ min: 4 max: 5 }} }} }}
      }}
      model {{
        layer {{ embedding {{ dim: 8 }} }}
        layer {{ sequence_pool {{ pooltype: SQRT }} }}
        layer {{ dropout {{ rate: 0.1 }} }}
        layer {{ linear {{}} }}
        loss: MULTI_LABEL
      }}
      optimizer {{ adam {{}} learning_rate: 0.05 }}
      train {{ epochs: 3 batch_size: 32 log_every: 1 }})",
                           write_sets("train.csv", 0, 110), write_sets("valid.csv", 110, 410)));
  }

  std::string write_sets(const std::string& name, int first, int end) {
    std::string text = "text,label,w\n";
    for (int row = first; row < end; ++row) {
      Words labels;
      for (const char* hint : {"sport", "money", "travel"}) {
        if (engine_() % 3 == 0) labels.emplace_back(hint);
      }
      text += fmt::format("{} n{},{},{}\n", join(labels, " "), row, join(labels, "|"), 1 + row % 3);
    }
    return write_file(path(name), text);
  }
};
ON_BOTH_DEVICES(MultiLabelTest);

using MultiLabelGpuTest = MultiLabelTest;
ON_THE_GPU(MultiLabelGpuTest);

TEST_P(MultiLabelGpuTest, FollowsTheCpu) { expect_the_cpus_losses({}); }

TEST_P(MultiLabelTest, ResumesExactly) { expect_exact_resumes({}, {5}); }

TEST_P(MultiLabelTest, WithLanesAnyNumberOfRanksGivesTheSameBits) {
  expect_same_bits_on_any_ranks({"train.mode=STATIC", "train.precision=BF16"});
}

TEST_P(MultiLabelTest, TheModelAndAnExportKeepTheThresholdsOfTheirWeights) {
  // So few steps leave the probabilities far from telling at one half.
  ASSERT_THAT(train("a", {"optimizer.learning_rate=0.004"}), Succeeds());
  expect_eval_agrees("a", path("valid.csv"));
  ASSERT_THAT(ckpt({"export", path("a"), path("copy")}), Succeeds());
  const nlohmann::json report =
      lines_of(infer("eval", "a", path("valid.csv"), {"--per_class"})).at(0);
  EXPECT_EQ(lines_of(infer("eval", "copy", path("valid.csv"), {"--per_class"})).at(0), report);
  EXPECT_THAT(report.at("per_class"),
              Contains(Truly([](const auto& one) { return one.at("threshold") != 0.5; })));

  for (const nlohmann::json& line :
       lines_of(infer("predict", "a", path("valid.csv"), {"--all_scores"}))) {
    for (const auto& [label, score] : line.at("scores").items()) {
      const bool reaches =
          score.get<float>() >= report.at("per_class").at(label).at("threshold").get<float>();
      ASSERT_EQ(std::count(line.at("labels").begin(), line.at("labels").end(), label),
                reaches ? 1 : 0)
          << line;
    }
  }
}

TEST_P(MultiLabelTest, LearnsAndKnowsAMisspeltWordByItsPieces) {
  ASSERT_THAT(train("a", {"train.epochs=20", "train.best_metric=last"}), Succeeds());
  EXPECT_GT(status("a").metrics.at("micro_f1"), 0.99);
  const auto lines = lines_of(
      infer("predict", "a", write_file(path("new.csv"), "text\nsport travel\nn1\ntravell\n"),
            {"--top_k=2"}));
  ASSERT_THAT(lines.at(0).at("labels"), UnorderedElementsAre("sport", "travel"));
  ASSERT_EQ(lines[0].at("top_k").size(), 2);
  EXPECT_EQ(lines[0].at("top_k")[1].at("label"), lines[0].at("labels")[1]);
  EXPECT_EQ(lines.at(1).at("labels"), nlohmann::json::array());
  EXPECT_THAT(lines.at(2).at("labels"), ElementsAre("travel"));

  const Model::Prediction made = Model(path("a")).predict({{{"text", {"money"}}}}, false, 9).at(0);
  EXPECT_THAT(made.labels, ElementsAre(Field(&Model::ScoredLabel::label, "money")));
  EXPECT_EQ(made.top.size(), 3);
}

TEST_P(MultiLabelTest, ListsThatWereNeverSplitAreRefused) {
  EXPECT_THAT(train("a", {"data.label_separator="}),
              ExitsWith(2, "Set data.label_separator to \"|\""));
}

using WeightsTest = ModelKindTest;
ON_BOTH_DEVICES(WeightsTest);

TEST_P(WeightsTest, AWeightOfTwoIsTheRowTwice) {
  const auto losses = [&](const std::string& run, const std::string& rows,
                          const std::string& weight) {
    const std::string file = write_file(path(run + ".csv"), "text,label,w\n" + rows);
    write_file(path("job.pbtxt"), fmt::format(R"(
      data {{ train: {:?} {} feature {{ name: "text" text {{ buckets: 50 }} }} }}
      model {{ layer {{ embedding {{ dim: 4 }} }} layer {{ sequence_pool {{}} }} layer {{ linear {{}} }} }}
      optimizer {{ sgd {{}} learning_rate: 1 }}
      train {{ epochs: 5 log_every: 1 }})",
                                              file, weight));
    EXPECT_THAT(train(run), Succeeds());
    return logged(run, "train", "loss");
  };
  EXPECT_THAT(losses("weighted", "p,a,2\nq,b,1\nr,c,1\ns,a,0\n", "weight: 'w'"),
              Near(losses("repeated", "p,a,\np,a,\nq,b,\nr,c,\n", ""), 1e-6F));
}

TEST_P(WeightsTest, EvalListsEachClassAndPredictTheBestOnes) {
  ASSERT_THAT(train("a", {"train.epochs=30"}), Succeeds());
  const std::string input = write_file(
      path("new.csv"),
      "text,label\nhint0,class0\nhint1,class0\nhint1,class0\nhint1,class1\nhint2,class1\n");
  const nlohmann::json report = lines_of(infer("eval", "a", input, {"--per_class"})).at(0);
  EXPECT_EQ(report.at("per_class").at("class0"),
            (nlohmann::json{{"precision", 1}, {"recall", 1.0 / 3}, {"f1", 0.5}, {"count", 3}}));
  EXPECT_EQ(report.at("confusions"),
            nlohmann::json::parse(R"([{"label": "class0", "predicted": "class1", "count": 2},
      {"label": "class1", "predicted": "class2", "count": 1}])"));
  for (const nlohmann::json& line :
       lines_of(infer("predict", "a", input, {"--top_k=2", "--all_scores"}))) {
    const nlohmann::json& top = line.at("top_k");
    ASSERT_EQ(top.size(), 2);
    EXPECT_EQ(top[0].at("label"), line.at("label"));
    EXPECT_EQ(top[1].at("score"), line.at("scores").at(top[1].at("label").get<std::string>()));
    EXPECT_GE(top[1].at("score").get<double>() + 1e-6, (1 - line.at("score").get<double>()) / 2);
  }
  EXPECT_THAT(infer("predict", "a", input, {"--top_k=-1"}),
              ExitsWith(2, "--top_k must be at least 0"));
}

}  // namespace lockstep
