#include "trainer/infer/evaluation.h"

#include <cmath>

#include "tests/support/thread_ranks.h"
#include "tests/trainer/support/devices.h"

namespace lockstep::job {

using config::Task;

class MetricSumsTest : public DeviceTest {
 protected:
  template <class Label>
  static std::optional<int64_t> add(MetricSums& sums, const Floats& output,
                                    const std::vector<Label>& labels,
                                    const Ints& unknown_words = {}) {
    const int64_t rows = std::ssize(labels);
    return sums.add(
        floats({rows, std::ssize(output) / rows}, output),
        {.labels = Tensor::from(Spec::dense({rows}, device(), dtype_of<Label>()), labels),
         .unknown_words = unknown_words});
  }

  /// Of 63 training rows, with so many labels, and as many tokens.
  static data::Summary summary_of(int classes) {
    data::Summary summary;
    summary.set_examples(63);
    summary.add_vocabulary();
    for (int i = 0; i < classes; ++i) {
      summary.add_label(std::to_string(i));
      if (i > 0) summary.mutable_vocabulary(0)->add_token(std::to_string(i));
    }
    return summary;
  }
};
ON_BOTH_DEVICES(MetricSumsTest);

TEST_P(MetricSumsTest, ClassMetricsAreThoseOfTheDefinitions) {
  // Each row gives its choice, 0 1 0 0 0 2, a probability of a half, and the others a quarter.
  const float x = std::log(2.0F);
  const Floats logits = {x, 0, 0, 0, x, 0, x, 0, 0, x, 0, 0, x, 0, 0, 0, 0, x};
  MetricSums sums(Task::kClasses, summary_of(3));
  add(sums, logits, Ints{0, 1, 1, 2, 0, -1});
  const Evaluation result = sums.result();
  EXPECT_EQ(result.examples, 6);
  EXPECT_EQ(result.unknown, 1);
  EXPECT_NEAR(result.metrics.at("loss"), (7 * x + std::log(64)) / 6, 1e-6);
  EXPECT_EQ(result.metrics.at("accuracy"), 0.5);
  EXPECT_DOUBLE_EQ(result.metrics.at("macro_f1"), (2.0 / 3 + 2.0 / 3 + 0 + 0) / 4);

  MetricSums tokens(Task::kNextToken, summary_of(3));
  add(tokens, logits, Ints{1, 0, 1, 1, 1, 0});
  EXPECT_NEAR(tokens.result().metrics.at("perplexity"), 4, 1e-5);
}

TEST_P(MetricSumsTest, AucCountsEveryPairAndATieAsHalf) {
  Floats logits;
  Floats labels;
  for (int i = 0; i < 200; ++i) {
    labels.push_back(engine_() % 3 == 0 ? 1 : 0);
    // Many tie, and most are so large that their probabilities would.
    logits.push_back(static_cast<float>(engine_() % 12) * 10 + 25 * labels.back() - 5);
  }
  double won = 0;
  double pairs = 0;
  for (size_t p = 0; p < logits.size(); ++p) {
    for (size_t n = 0; n < logits.size(); ++n) {
      if (labels[p] <= labels[n]) continue;
      ++pairs;
      if (logits[p] >= logits[n]) won += logits[p] == logits[n] ? 0.5 : 1;
    }
  }
  std::vector<MetricSums> boards(3, MetricSums(Task::kBinary, summary_of(2)));
  add(boards[0], {logits.begin(), logits.begin() + 70},
      Floats(labels.begin(), labels.begin() + 70));
  add(boards[2], {logits.begin() + 70, logits.end()}, Floats(labels.begin() + 70, labels.end()));
  on_ranks(3, [&](Group& group) { boards[group.rank()].merge(group); });
  for (MetricSums& sums : boards) EXPECT_DOUBLE_EQ(sums.result().metrics.at("auc"), won / pairs);
}

TEST_P(MetricSumsTest, OneLabelHasNoAucAndRegressionHasItsRootError) {
  MetricSums binary(Task::kBinary, summary_of(2));
  add(binary, {2, -1, 3}, Floats{1, 1, -1});
  EXPECT_FALSE(binary.result().metrics.contains("auc"));
  EXPECT_DOUBLE_EQ(binary.result().metrics.at("accuracy"), 1.0 / 3);

  MetricSums regression(Task::kRegression, summary_of(0));
  add(regression, {1, 0}, Floats{2, -7});
  EXPECT_EQ(regression.result().metrics, (Metrics{{"loss", 25}, {"rmse", 5}}));
}

TEST_P(MetricSumsTest, AnUnknownLabelCountsOnceWhicheverRanksSeeIt) {
  std::vector<MetricSums> boards(2, MetricSums(Task::kClasses, summary_of(2)));
  MetricSums alone = boards[0];
  for (MetricSums* sums : {boards.data(), &alone}) add(*sums, {1, 0, 1, 0, 1, 0}, Ints{0, -5, -6});
  for (MetricSums* sums : {&boards[1], &alone}) add(*sums, {0, 1, 1, 0, 1, 0}, Ints{1, -6, -7});
  on_ranks(2, [&](Group& group) { boards[group.rank()].merge(group); });
  EXPECT_DOUBLE_EQ(alone.result().metrics.at("macro_f1"), (1.0 / 3 + 1) / 5);
  for (MetricSums& sums : boards) EXPECT_EQ(sums.result().metrics, alone.result().metrics);
}

TEST_P(MetricSumsTest, LabelSetMetricsAreThoseOfTheDefinitions) {
  // Probabilities of 3/4 and 1/4. The rows predict {0, 1}, {1} and {}, and have {0}, {0, 2, new},
  // {}.
  const float x = std::log(3.0F);
  const Tensor logits = floats({3, 3}, {x, x, -x, -x, x, -x, -x, -x, -x});
  const data::Batch batch{.labels = floats({3, 3}, {1, 0, 0, 1, 0, 1, 0, 0, 0}),
                          .unknown_labels = {-7},
                          .rows_with_unknown_labels = 1};
  MetricSums sums(Task::kMultiLabel, summary_of(3), {.counts_confusions = true});
  sums.add(logits, batch);
  const Evaluation result = sums.result();
  EXPECT_EQ(result.unknown, 1);
  EXPECT_NEAR(result.metrics.at("loss"),
              (4 * std::log(4) + 5 * std::log(4.0 / 3) + std::log(64)) / 3, 1e-6);
  EXPECT_DOUBLE_EQ(result.metrics.at("micro_f1"), 2.0 * 1 / (4 + 3));
  EXPECT_DOUBLE_EQ(result.metrics.at("macro_f1"), (2.0 / 3 + 0 + 0 + 0) / 4);
  EXPECT_DOUBLE_EQ(result.metrics.at("precision_at_1"), 1.0 / 3);
  EXPECT_EQ(sums.tallies().at(0).precision(), 1);
  EXPECT_EQ(sums.tallies().at(0).recall(), 0.5);
  EXPECT_EQ(sums.confusions(), (Confusions{{{0, 1}, 1}, {{2, 1}, 1}}));

  MetricSums lower(Task::kMultiLabel, summary_of(3), {.thresholds = {0.2F, 0.8F, 0.5F}});
  lower.add(logits, batch);
  EXPECT_DOUBLE_EQ(lower.result().metrics.at("micro_f1"), 2.0 * 2 / (4 + 3));
}

TEST_P(MetricSumsTest, ChosenThresholdsGiveTheScoresThatTheyWereChosenBy) {
  // Label 0 is told apart between 0.105 and 0.205, label 1 between 0.705 and 0.805, and label 2 is
  // too rare for a threshold of its own.
  const auto logit = [](float p) { return std::log(p / (1 - p)); };
  Floats logits;
  Floats targets;
  for (int row = 0; row < 60; ++row) {
    const Floats own = {row < 40 ? 1.0F : 0, row % 2 == 0 ? 1.0F : 0, row == 0 ? 1.0F : 0};
    targets.insert(targets.end(), own.begin(), own.end());
    logits.insert(logits.end(), {logit(0.105F + own[0] / 10), logit(0.705F + own[1] / 10),
                                 logit(0.005F + own[2] / 10)});
  }
  const data::Batch batch{.labels = floats({60, 3}, targets)};
  std::vector boards(
      2, MetricSums(Task::kMultiLabel, summary_of(3), {.goal = ScoreHistogram::Goal::kMicroF1}));
  boards[1].add(floats({60, 3}, logits), batch);
  on_ranks(2, [&](Group& group) { boards[group.rank()].merge(group); });
  const Evaluation chosen = boards[0].result();
  EXPECT_THAT(chosen.thresholds, ElementsAre(0.2F, 0.71F, 0.2F));
  EXPECT_DOUBLE_EQ(chosen.metrics.at("micro_f1"), 2.0 * 70 / (71 + 70));
  MetricSums applied(Task::kMultiLabel, summary_of(3), {.thresholds = chosen.thresholds});
  applied.add(floats({60, 3}, logits), batch);
  EXPECT_EQ(applied.result().metrics, chosen.metrics);

  MetricSums macro(Task::kMultiLabel, summary_of(3), {.goal = ScoreHistogram::Goal::kMacroF1});
  macro.add(floats({60, 3}, logits), batch);
  EXPECT_THAT(macro.result().thresholds, ElementsAre(0.11F, 0.71F, 0.1F));
}

TEST_P(MetricSumsTest, EntityF1CountsWholeEntitiesWithinSentences) {
  data::Summary summary = summary_of(0);
  for (const char* tag : {"B-LOC", "B-PER", "I-PER", "O"}) summary.add_label(tag);
  // right:  B-PER (piece) I-PER | I-PER O B-LOC | B-new I-new
  // chosen: B-PER         I-PER | I-PER I-PER B-LOC | O B-LOC
  const Ints labels = {1,
                       data::kNoLabel,
                       2,
                       2,
                       3,
                       0,
                       data::Tag::of("B-new").as_unknown_label(),
                       data::Tag::of("I-new").as_unknown_label()};
  Floats logits(4 * labels.size());
  for (size_t row = 0; const int choice : {1, 3, 2, 2, 2, 0, 3, 0})
    logits[4 * row++ + choice] = std::log(3.0F);
  const data::Batch batch{.labels = Tensor::from(Spec::dense({8}, device(), DType::kI32), labels),
                          .sentence_starts = {0, 3, 6, 8}};
  MetricSums sums(Task::kTagging, summary);
  sums.add(floats({8, 4}, logits), batch);
  const Evaluation result = sums.result();
  EXPECT_EQ(result.examples, 3);
  EXPECT_EQ(result.unknown, 1);
  EXPECT_DOUBLE_EQ(result.metrics.at("entity_f1"), 2.0 * 2 / (4 + 4));
  EXPECT_DOUBLE_EQ(result.metrics.at("accuracy"), 4.0 / 7);
  EXPECT_NEAR(result.metrics.at("loss"), (4 * std::log(2) + std::log(6) + 2 * std::log(64)) / 7,
              1e-6);

  MetricSums numbered(Task::kTagging, summary_of(4));
  numbered.add(floats({8, 4}, logits), batch);
  EXPECT_FALSE(numbered.result().metrics.contains("entity_f1"));
}

TEST_P(MetricSumsTest, AThirdLabelLosesItsPairs) {
  MetricSums sums(Task::kBinary, summary_of(2));
  add(sums, {50, -50, -50, 50}, Floats{1, 0, 0, -0.25});
  const Metrics metrics = sums.result().metrics;
  EXPECT_DOUBLE_EQ(metrics.at("auc"), 2.0 / 5);
  EXPECT_NEAR(metrics.at("loss"), std::log(64) / 4, 1e-9);
  EXPECT_DOUBLE_EQ(metrics.at("macro_f1"), (1 + 2.0 / 3 + 0) / 3);
}

TEST_P(MetricSumsTest, AnUnknownWordGetsItsShareAndIsNoHit) {
  data::Summary summary = summary_of(2);
  summary.set_tokens(900);
  for (const auto& [unknown_words, sharers] : {std::pair{25, 25}, {0, 900}}) {
    summary.set_unknown_words(unknown_words);
    MetricSums sums(Task::kNextToken, summary);
    // Both rows give <unk> three quarters, and the second has that very token.
    const float x = std::log(3.0F);
    add(sums, {x, 0, x, 0}, Ints{0, 0}, {0});
    const Metrics metrics = sums.result().metrics;
    EXPECT_NEAR(metrics.at("perplexity"), std::sqrt(sharers) / 0.75, 1e-4);
    EXPECT_EQ(metrics.at("accuracy"), 0.5);
  }
}

TEST_P(MetricSumsTest, ErrorsAreInTheUnitsOfTheLabel) {
  data::Summary summary;
  summary.mutable_label_scale()->set_shift(7);
  summary.mutable_label_scale()->set_scale(1e30);
  MetricSums sums(Task::kRegression, summary);
  add(sums, {1, 0}, Floats{2, -7});
  EXPECT_DOUBLE_EQ(sums.result().metrics.at("rmse"), 5e30);
}

TEST_P(MetricSumsTest, TheFirstRowThatOverflowsIsNamed) {
  MetricSums classes(Task::kClasses, summary_of(2));
  EXPECT_EQ(add(classes, {1, 0, 1, 0}, Ints{0, 1}), std::nullopt);
  EXPECT_EQ(add(classes, {1, 0, 1, NAN, INFINITY, 0}, Ints{0, 0, 0}), 1);
  EXPECT_EQ(classes.result().first_not_finite, 3);
  for (const Task task : {Task::kBinary, Task::kRegression}) {
    MetricSums sums(task, summary_of(2));
    EXPECT_EQ(add(sums, {0, INFINITY}, Floats{1, 1}), 1);
  }
}

}  // namespace lockstep::job
