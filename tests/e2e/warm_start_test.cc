#include <filesystem>

#include "tests/e2e/model_kind_test.h"

namespace lockstep {

/// The new rows have a new label that sorts first, lack an old one, and rank their words otherwise.
class WarmStartTest : public ModelKindTest {
 protected:
  WarmStartTest() {
    write_file(path("job.pbtxt"), fmt::format(R"(
      data {{ train: {:?} feature {{ name: "text" text {{}} }} }}
      model {{ layer {{ embedding {{ dim: 4 }} }} layer {{ sequence_pool {{}} }} layer {{ linear {{}} }} }}
      optimizer {{ adam {{}} learning_rate: 0.1 }}
      train {{ epochs: 3 batch_size: 8 log_every: 1 }})",
                                              write_hints("old.csv", {"cat", "dog", "eel"})));
  }

  std::string write_hints(const std::string& name, const Words& labels) const {
    std::string text = "text,label\n";
    for (size_t row = 0; row < 30; ++row)
      text += fmt::format("{0} {1}{2},{0}\n", labels[row % labels.size()], name[0], row);
    return write_file(path(name), text);
  }

  Words warm_job(const Words& labels = {"eel", "ant", "dog", "eel"}) const {
    return {"model.init_from=" + path("old"), "data.train=" + write_hints("new.csv", labels)};
  }

  /// Makes init's config the job.
  void propose(Words arguments) const {
    arguments.insert(arguments.begin(), {program("trainer"), "init"});
    const Outcome proposed = Running({arguments}).finish();
    EXPECT_THAT(proposed, Succeeds());
    write_file(path("job.pbtxt"), proposed.out);
  }

  /// Of a job whose step changes no weight noticeably.
  std::vector<nlohmann::json> first_answers(const std::string& run, const Words& job,
                                            const std::string& rows) const {
    EXPECT_THAT(train(run, with(with(job, "train.max_steps=1"), "optimizer.learning_rate=1e-20")),
                Succeeds());
    return answers(run, rows);
  }
  std::vector<nlohmann::json> answers(const std::string& run, const std::string& rows) const {
    return lines_of(infer("predict", run, write_file(path("ask.csv"), rows), {"--all_scores"}));
  }
};
ON_BOTH_DEVICES(WarmStartTest);

TEST_P(WarmStartTest, WordsAndLabelsAreMatchedByName) {
  ASSERT_THAT(train("old"), Succeeds());
  const std::string rows = "text\ndog\neel\ncat\n";
  const auto before = answers("old", rows);
  const auto after = first_answers("new", warm_job(), rows);
  const auto odds = [](const nlohmann::json& line) {
    return std::log(line.at("scores").at("dog").get<double>() /
                    line.at("scores").at("eel").get<double>());
  };
  for (size_t row = 0; row < 3; ++row) EXPECT_NEAR(odds(after.at(row)), odds(before.at(row)), 1e-4);
  EXPECT_GT(odds(after[0]), 1);
  EXPECT_TRUE(after[0].at("scores").contains("ant"));
  EXPECT_FALSE(after[0].at("scores").contains("cat"));
}

TEST_P(WarmStartTest, ABinaryOutputFollowsItsPositiveLabelAndARegressionItsScale) {
  const Words binary = {"model.loss=BINARY_CROSS_ENTROPY",
                        "data.train=" + write_hints("two.csv", {"cat", "dog"})};
  ASSERT_THAT(train("old", binary), Succeeds());
  const Words flipped =
      with(with(binary, "data.positive_label=cat"), "model.init_from=" + path("old/model"));
  EXPECT_EQ(first_answers("flipped", flipped, "text\ncat\n").at(0).at("scores"),
            answers("old", "text\ncat\n").at(0).at("scores"));

  const auto prices = [&](const std::string& name, int unit) {
    std::string text = "x,label\n";
    for (int row = 0; row < 30; ++row)
      text += fmt::format("{},{}\n", unit * row, 3 * unit * row + 100);
    return Words{"model={layer {linear {}} loss: SQUARED_ERROR}",
                 "data.feature=[{name: 'x' numbers {transform: STANDARDIZE}}]",
                 "data.train=" + write_file(path(name), text)};
  };
  ASSERT_THAT(train("cheap", prices("cheap.csv", 1)), Succeeds());
  const auto value = [](const Outcome& outcome) {
    return lines_of(outcome).at(0).at("score").get<double>();
  };
  Words dear = with(prices("dear.csv", 10), "model.init_from=" + path("cheap"));
  ASSERT_THAT(train("dear", with(dear, "optimizer.learning_rate=1e-20")), Succeeds());
  const std::string input = write_file(path("x.csv"), "x\n20\n");
  EXPECT_NEAR(value(infer("predict", "dear", input)), value(infer("predict", "cheap", input)),
              1e-2);
}

TEST_P(WarmStartTest, AStartedRunKeepsItsBitsWithoutItsSource) {
  ASSERT_THAT(train("old"), Succeeds());
  const Words job = with(with(warm_job(), "train.lanes=2"), "optimizer.ema_decay=0.9");
  ASSERT_THAT(train("calm", job), ExitsWith(0, "but for 1 of the 5 rows of embedding_0.weight"));
  ASSERT_THAT(train("moved", with(job, "--stop_at_step=5"), 2), ExitsWith(75, ""));
  std::filesystem::remove_all(path("old"));
  ASSERT_THAT(train("moved", job), Succeeds());
  expect_identical("moved", "calm");
  EXPECT_THAT(train("late", job), ExitsWith(2, "model.init_from"));
}

TEST_P(WarmStartTest, InitProposesTheEarlierModelsLayers) {
  ASSERT_THAT(train("old"), Succeeds());
  propose({write_hints("new.csv", {"dog", "fox", "gnu"}), "model.init_from=" + path("old")});
  EXPECT_THAT(train("new"), ExitsWith(0, "2 of the 3 rows of linear_0.weight"));
}

TEST_P(WarmStartTest, InitKeepsThePositiveLabelAndFindsTheTextUnderAnotherName) {
  ASSERT_THAT(train("old", {"model.loss=BINARY_CROSS_ENTROPY", "data.positive_label=cat",
                            "data.train=" + write_hints("two.csv", {"cat", "dog"})}),
              Succeeds());
  std::string rows = "body,kind\n";
  for (int row = 0; row < 30; ++row)
    rows += fmt::format("a {0} was seen on day {1},{0}\n", row % 2 == 0 ? "cat" : "dog", row);
  propose({write_file(path("new.csv"), rows), "model.init_from=" + path("old")});
  EXPECT_EQ(first_answers("new", {}, "body\ncat\n").at(0).at("score"),
            answers("old", "text\ncat\n").at(0).at("score"));
}

TEST_P(WarmStartTest, AFileThatHasGrownIsSplitAsBefore) {
  const auto write_rows_up_to = [&](int count) {
    std::string rows = "text,label\n";
    for (int row = 0; row < count; ++row)
      rows += fmt::format("note n{0} on k{1},k{1}\n", row, row % 3);
    return write_file(path("grown.csv"), rows);
  };
  propose({write_rows_up_to(200)});
  ASSERT_THAT(train("old", {"seed=7", "train.epochs=1"}), Succeeds());
  ASSERT_THAT(ckpt({"export", path("old"), path("copy")}), Succeeds());
  propose({write_rows_up_to(1200), "model.init_from=" + path("old/model")});
  EXPECT_THAT(train("a", {"--dry_run"}), Succeeds());
  const Words split_anew = {"--dry_run", "data.valid_fraction=0.15"};
  EXPECT_THAT(train("a", split_anew), ExitsWith(2, "trained on at least"));
  const std::string from_copy = "model.init_from=" + path("copy");
  EXPECT_THAT(train("a", with(split_anew, from_copy)), ExitsWith(2, "might hold some of them out"));
  EXPECT_THAT(train("a", {"--dry_run", from_copy}), ExitsWith(0, "does not record the rows"));
}

TEST_P(WarmStartTest, WhatCannotBeMatchedByNameIsRefused) {
  ASSERT_THAT(train("old"), Succeeds());
  const Words job = with(warm_job(), "--dry_run");
  EXPECT_THAT(train("a", job), Succeeds());
  EXPECT_THAT(train("a", with(job, "model.layer[0].embedding.dim=5")),
              ExitsWith(2, "is [5, 5], and there it is [4, 4]"));
  EXPECT_THAT(train("a", with(job, "data.feature[0].text.buckets=4")),
              ExitsWith(2, "is text in 4 buckets, and there it is text with a vocabulary"));
  EXPECT_THAT(train("a", with(job, "data.feature=[{name: 'words' text {columns: 'text'}}]")),
              ExitsWith(2, "reads words, and there it reads text"));
  EXPECT_THAT(train("a", with(job, "data.valid=" + path("old.csv"))),
              ExitsWith(2, "trained on the validation rows"));
}

}  // namespace lockstep
