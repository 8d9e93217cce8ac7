#include "tests/trainer/data/corpus_test.h"
#include "trainer/data/row_sample.h"

namespace lockstep::data {

using SummaryTest = CorpusTest;

TEST_F(SummaryTest, WordsAndPairsOfOneRowStayOutOfTheVocabulary) {
  load("label: 'y' feature { name: 'text' text { ngrams: 2 } }",
       "text,y\npin pin pin is it,p\nit is it,n\n", "text,y\npin,p\n");
  EXPECT_THAT(summary_.vocabulary(0).token(), ElementsAre("it", "is", "is it"));
}

TEST_F(SummaryTest, AnEmptyVocabularyIsRefusedUnlessAStoredOneTakesItsPlace) {
  const std::string settings = "format: TEXT feature { name: 'text' text { %s } } next_token {}";
  const auto with = [&](const char* options) {
    return std::string(settings).replace(settings.find("%s"), 2, options);
  };
  load(with("min_count: 1"), "to be or not to be\n");
  const Summary stored = summary_;
  EXPECT_THAT(load_error(with(""), "one one\ntwo two\n"), HasSubstr("`min_count: 1`"));
  EXPECT_THAT(load_error(with(""), "to be or not to be\n"), HasSubstr("`min_count: 1`"));
  EXPECT_EQ(Corpus(config_, Cache(scratch_ / "cache"), 1).encode(stored).train.size(), 1);
}

TEST_F(SummaryTest, TheOnlyNumberOfAColumnIsNotItsMean) {
  load("label: 'y' feature { name: 'n' numbers { transform: STANDARDIZE } }", "n,y\n4711,p\n,n\n");
  EXPECT_THAT(summary_.statistics(0).mean(), ElementsAre(0));
  EXPECT_THAT(summary_.statistics(0).deviation(), ElementsAre(4096));
}

TEST_F(SummaryTest, LabelStatisticsAreOfTheTrainingRows) {
  load(text_feature(), "text,y\na,4\nb,2\nc,10\n", "text,y\nd,-99\n", "SQUARED_ERROR");
  EXPECT_DOUBLE_EQ(summary_.label_statistics().variance(), 104.0 / 9);
  EXPECT_EQ(summary_.label_statistics().lowest(), 2);
  EXPECT_EQ(summary_.label_statistics().highest(), 10);
}

TEST_F(SummaryTest, LabelsOfAnySizeAreEncodedAtASizeOfOne) {
  for (const char* rows :
       {"a,1000000000.25\nb,1000000000.75\n", "a,-3e-20\nb,5e-20\n", "a,0\nb,3e38\n"}) {
    load(text_feature(), std::string("text,y\n") + rows, "", "SQUARED_ERROR");
    EXPECT_THAT(all_of(*train_).labels.to_vector<float>(), ElementsAre(-1, 1)) << rows;
  }
  load(text_feature(), "text,y\na,4711\n", "", "SQUARED_ERROR");
  EXPECT_FALSE(summary_.has_label_scale()) << "it would give the row's label away";
}

TEST_F(SummaryTest, RowsAreEncodedAgainForAnotherScale) {
  load(text_feature(), "text,y\na,2\nb,6\n", "", "SQUARED_ERROR");
  summary_.clear_label_scale();
  const Splits splits = Corpus(config_, Cache(scratch_ / "cache"), 1).encode(summary_);
  EXPECT_THAT(all_of(splits.train).labels.to_vector<float>(), ElementsAre(2, 6));
}

TEST_F(SummaryTest, UnknownLabelsDifferAsTheirKeysDo) {
  const std::string valid = "text,y\nb,p\nb,Owl\nb,owl\nb,cat\n";
  load(text_feature(), "text,y\na,p\na,n\n", valid);
  const Ints ids = all_of(*valid_).labels.to_vector<int32_t>();
  EXPECT_THAT(ids,
              ElementsAre(1, testing::Lt(0), ids[1], AllOf(testing::Lt(0), testing::Ne(ids[1]))));
  load(text_feature(), "text,y\na,p\na,n\n", valid, "BINARY_CROSS_ENTROPY");
  const Floats flags = all_of(*valid_).labels.to_vector<float>();
  EXPECT_THAT(flags, ElementsAre(1, testing::Lt(0), flags[1],
                                 AllOf(testing::Lt(0), testing::Ne(flags[1]))));
}

TEST_F(SummaryTest, ALanguageModelTellsUnknownWordsFromTheirToken) {
  load("feature { name: 'text' text { tokenizer: WHITESPACE } } next_token {}",
       "text\na x x <unk>\na y <unk>\n", "text\nnew <unk> a\n");
  EXPECT_EQ(summary_.unknown_words(), 4);
  const TokenBuffer tokens = valid_->tokens({0, 4});
  const Batch batch = batch_of_runs(std::vector{tokens.run()}, Device::kCpu);
  EXPECT_THAT(batch.features[0].to_vector<int32_t>(), ElementsAre(1, 0, 0, 2));
  EXPECT_THAT(batch.labels.to_vector<int32_t>(), ElementsAre(0, 0, 2, 1));
  EXPECT_THAT(batch.unknown_words, ElementsAre(0));
}

TEST_F(SummaryTest, TheSplitFollowsTheSplitSeedAlone) {
  std::string rows = "text,y\n";
  for (int row = 0; row < 100; ++row) rows += fmt::format("w{},{}\n", row, row % 2);
  load(text_feature() + "valid_fraction: 0.2", rows);
  const Summary first = summary_;
  const std::vector<std::string> entries = local_file_system().list(scratch_ / "cache");
  seed_ = 7;
  load(text_feature() + "valid_fraction: 0.2 split_seed: 1", rows);
  EXPECT_EQ(local_file_system().list(scratch_ / "cache"), entries);
  EXPECT_EQ(count_shared(span_of(first.train_sample()), span_of(summary_.valid_sample())), 0);
  load(text_feature() + "valid_fraction: 0.2", rows);
  EXPECT_GT(count_shared(span_of(first.train_sample()), span_of(summary_.valid_sample())), 0);
}

TEST_F(SummaryTest, ARowHasOneHashInEveryPlace) {
  load(text_feature(), "text,y\na,p\nb,n\nc,p\na,p\n", "y,text\nn,d\np,c\n");
  EXPECT_EQ(summary_.train_sample_size(), 3);
  EXPECT_EQ(count_shared(span_of(summary_.train_sample()), span_of(summary_.valid_sample())), 1);
  EXPECT_EQ(
      merge_samples(span_of(summary_.train_sample()), span_of(summary_.valid_sample())).size(), 4);
}

TEST(RowSampleTest, ItIsTheSmallestDistinctHashes) {
  RowSampler even;
  RowSampler odd;
  for (uint64_t i = 8 * kRowSampleSize; i-- > 0;) (i / 2 % 2 == 0 ? even : odd).add(i / 2);
  EXPECT_EQ(even.sample().size(), kRowSampleSize);
  EXPECT_EQ(even.sample().back(), 2 * kRowSampleSize - 2);
  const std::vector<uint64_t> both = merge_samples(even.sample(), odd.sample());
  EXPECT_EQ(both.back(), kRowSampleSize - 1);
  EXPECT_EQ(count_shared(both, odd.sample()), kRowSampleSize / 2);
}

}  // namespace lockstep::data
