#include "trainer/data/split.h"

#include <filesystem>
#include <set>

#include "tests/trainer/data/corpus_test.h"

namespace lockstep::data {

class SplitTest : public CorpusTest {
 protected:
  static std::string table(int rows, const auto& row, std::string header = "text,y\n") {
    for (int i = 0; i < rows; ++i) header += row(i) + '\n';
    return header;
  }
  static std::set<int32_t> distinct_ids(const Dataset& rows) {
    const Ints ids = all_of(rows).features[0].to_vector<int32_t>();
    return {ids.begin(), ids.end()};
  }
  int64_t ids_on_both_sides() const {
    const std::set<int32_t> trained = distinct_ids(*train_);
    return std::ranges::count_if(distinct_ids(*valid_),
                                 [&](int id) { return trained.contains(id); });
  }

  const std::string hashed_ = text_feature("buckets: 1000000007");
};

TEST_F(SplitTest, CopiesStayOnOneSideWhateverTheirCaseSpacingOrLabel) {
  const std::string rows = table(1500, [](int i) {
    constexpr std::array kForms = {"a{0} b{0},{1}", "A{0}  B{0},{1}", "\" a{0}\tb{0} \",{1}"};
    return fmt::format(fmt::runtime(kForms.at(i / 500)), i % 500, i % 7 < 3);
  });
  for (seed_ = 1; seed_ <= 5; ++seed_) {
    load(hashed_ + "valid_fraction: 0.2", rows);
    EXPECT_EQ(ids_on_both_sides(), 0);
    EXPECT_NEAR(valid_->size(), 300, 9);
    EXPECT_EQ(train_->size() + valid_->size(), 1500);
  }
  load(hashed_ + "valid_fraction: 0.2 group_copies: false", rows);
  EXPECT_GT(ids_on_both_sides(), 300);
}

TEST_F(SplitTest, ATextIsACopyOnAnotherDayAndInCapitalsOfOtherAlphabets) {
  load(hashed_ + "feature { name: 'day' numbers { dates: true } } valid_fraction: 0.2",
       table(
           600,
           [](int i) {
             return fmt::format("{}{},{},{}", i < 300 ? "да" : "ДА", i % 300, 45'000 + i, i % 2);
           },
           "text,day,y\n"));
  EXPECT_NEAR(valid_->size(), 120, 4);
  EXPECT_EQ(ids_on_both_sides(), 0);
}

TEST_F(SplitTest, RowsAreSplitAlikeFromASummaryInTheCache) {
  load(hashed_ + "valid_fraction: 0.3",
       table(300, [](int i) { return fmt::format("w{},{}", i % 70, i % 2); }));
  const Cache other(scratch_ / "other");
  Corpus(config_, other, 1).summary();
  const Splits splits = Corpus(config_, other, 1).encode(summary_);
  EXPECT_EQ(all_of(splits.train).features[0].to_vector<int32_t>(), ids());
}

TEST_F(SplitTest, TheSpellingOfALabelChangesNothing) {
  const auto held_out = [&](const char* first) {
    load(hashed_ + "valid_fraction: 0.2",
         table(99, [&](int i) { return fmt::format("w{},{}", i, i == 0 ? first : "fine"); }));
    return distinct_ids(*valid_);
  };
  EXPECT_EQ(held_out("FINE."), held_out("fine"));
}

TEST_F(SplitTest, WithoutCopiesGroupingChangesNothing) {
  const std::string rows = table(300, [](int i) { return fmt::format("w{},{}", i, i % 3); });
  load(hashed_ + "valid_fraction: 0.1 group_copies: false", rows);
  const std::set<int32_t> held_out = distinct_ids(*valid_);
  load(hashed_ + "valid_fraction: 0.1", rows);
  EXPECT_EQ(distinct_ids(*valid_), held_out);
}

TEST_F(SplitTest, OversampledNumbersAreCopiesInAnySpelling) {
  load("label: 'y' feature { name: 'x' numbers {} } valid_fraction: 0.25",
       table(
           800, [](int i) { return fmt::format("{}{},{}", i % 200, i < 400 ? "" : ".0", i % 2); },
           "x,y\n"));
  const Floats trained = numbers();
  ASSERT_NEAR(valid_->size(), 200, 8);
  for (const float x : all_of(*valid_).features[0].to_vector<float>()) {
    EXPECT_EQ(std::ranges::count(trained, x), 0) << x;
  }
}

TEST_F(SplitTest, RowsOfFewKindsAreAllTrainedOn) {
  const std::string feature = "label: 'y' feature { name: 'x' ids {} } ";
  const auto row = [](int i) { return fmt::format("kind{},{}", i % 30, i % 7 < 3); };
  load(feature + "valid_fraction: 0.2", table(600, row, "x,y\n"));
  EXPECT_EQ(distinct_ids(*train_).size(), 30);
  EXPECT_NEAR(valid_->size(), 120, 2);
  load(feature, table(600, row, "x,y\n"), table(50, row, "x,y\n"));
  EXPECT_EQ(valid_->size(), 50);
  load(feature + "valid_fraction: 0.2 group_copies: true", table(600, row, "x,y\n"));
  EXPECT_EQ(ids_on_both_sides(), 0);
}

TEST_F(SplitTest, AVeryCommonRowStaysInTraining) {
  const std::string rows = table(
      900, [](int i) { return i % 3 == 1 ? "thanks,p" : fmt::format("w{},p", i); },
      "text,y\nx,n\n");
  for (seed_ = 1; seed_ <= 12; ++seed_) {
    load(hashed_ + "valid_fraction: 0.5", rows);
    EXPECT_NEAR(valid_->size(), 300, 2) << seed_;
    EXPECT_EQ(ids_on_both_sides(), 0);
  }
}

TEST_F(SplitTest, TooFewDifferentTextsNameTheSetting) {
  EXPECT_THAT(load_error(hashed_ + "valid_fraction: 0.1",
                         table(100, [](int i) { return fmt::format("w{0},{0}", i % 2); })),
              HasSubstr("data.group_copies"));
}

TEST_F(SplitTest, CopiesInAValidationFileAreLeftOut) {
  const std::string train = "text,y\na,p\nb,n\nc,p\n";
  load(hashed_, train, "y,text\nn,d\nn,A\np,e\n");
  EXPECT_EQ(valid_->size(), 2);
  EXPECT_EQ(ids_on_both_sides(), 0);
  EXPECT_THAT(valid_->origin(1), testing::EndsWith("v.csv:4"));

  const std::string mostly_copies = "text,y\na,p\nb,n\nz,n\n";
  EXPECT_THAT(error_of([&] { load(hashed_, train, mostly_copies); }),
              HasSubstr("has copies of training rows, 2 of 3"));
  load(hashed_ + "group_copies: true", train, mostly_copies);
  EXPECT_EQ(valid_->size(), 1);
  load(hashed_ + "group_copies: false", train, mostly_copies);
  EXPECT_EQ(valid_->size(), 3);
}

TEST_F(SplitTest, AValidationFileIsNoTrainingFileByAGlobOrALink) {
  load(hashed_, "text,y\na,p\nb,n\n", "text,y\nc,p\n");
  std::filesystem::create_symlink(scratch_ / "t.csv", scratch_ / "soft");
  std::filesystem::create_hard_link(scratch_ / "t.csv", scratch_ / "hard");
  for (const auto& [train, valid] :
       {std::pair{"*.csv", "v.csv"}, {"t.csv", "soft"}, {"hard", "?.csv"}}) {
    config_.job.mutable_data()->set_train(scratch_ / train);
    config_.job.mutable_data()->set_valid(scratch_ / valid);
    EXPECT_THAT(error_of([&] { Corpus(config_, Cache(scratch_ / "cache"), 1).summary(); }),
                HasSubstr("is also a training file"));
  }
  config_.job.mutable_data()->set_valid(config_.job.data().train());
  const Corpus corpus(config_, Cache(scratch_ / "cache"), 1);
  EXPECT_EQ(corpus.encode(corpus.summary()).valid.value_or(*valid_).size(), 2);
  EXPECT_FALSE(config::scores_unseen_rows(config_.job));
}

TEST_F(SplitTest, ALanguageModelKeepsOnlyLongLinesTogether) {
  const std::string settings = "format: TEXT feature { name: 'text' text {} } next_token {} ";
  const std::string speech = "but soft, what light through yonder window breaks\n";
  load(settings, "ROMEO\n" + speech + "ROMEO\nsoft\n", "ROMEO\n" + speech + "light\n");
  EXPECT_EQ(valid_->size(), 2);
}

TEST(HoldoutTest, CopiesStayTogetherPastWhatItRemembers) {
  const config::Job job =
      config::parse_job(
          "data { train: 't' valid_fraction: 0.1 feature { name: 'x' numbers {} } } "
          "model { loss: SQUARED_ERROR layer { linear {} } } "
          "optimizer { sgd {} learning_rate: 1 }",
          "job")
          .job;
  const Schema schema(job, Labels::kRequired);
  Copies copies;
  copies.set_are_grouped(true);
  Holdout holdout(job, schema, copies);
  Example example;
  const auto takes = [&](int row) {
    example.numbers = {static_cast<double>(row)};
    holdout.pick({&example, 1});
    return example.is_for_validation;
  };
  std::vector<bool> first;
  for (int row = 0; row < 600'000; ++row) first.push_back(takes(row));
  EXPECT_NEAR(std::count(first.end() - 100'000, first.end(), true), 10'000, 400);
  for (int row = 0; row < 600'000; row += 97) ASSERT_EQ(takes(row), first[row]) << row;
}

}  // namespace lockstep::data
