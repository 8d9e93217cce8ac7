#include "tests/trainer/data/corpus_test.h"

#include <set>

#include "base/hash.h"
#include "trainer/data/dataset.h"

namespace lockstep::data {

TEST_F(CorpusTest, VocabularyAndLabelsComeFromTheTrainingRows) {
  load(text_feature("min_count: 2"), "text,y\na b b,p\n,n\nb a c,p\n",
       "text,y\nb new,n\nb,other\n");
  EXPECT_THAT(summary_.vocabulary(0).token(), ElementsAre("b", "a"));
  const Batch train = train_->batch(std::vector<int64_t>{2, 1, 0}, Device::kCpu);
  EXPECT_THAT(train.features[0].to_vector<int32_t>(), ElementsAre(1, 2, 0, 2, 1, 1));
  EXPECT_THAT(train.features[0].spec().levels[0].on_host(), ElementsAre(0, 3, 3, 6));
  EXPECT_THAT(train.labels.to_vector<int32_t>(), ElementsAre(1, 0, 1));
  const Batch valid = all_of(*valid_);
  EXPECT_THAT(valid.features[0].to_vector<int32_t>(), ElementsAre(1, 0, 1));
  EXPECT_THAT(valid.labels.to_vector<int32_t>(), ElementsAre(0, testing::Lt(0)));
  EXPECT_EQ(valid_->origin(1), scratch_ / "v.csv:3");
}

TEST_F(CorpusTest, TheFingerprintFollowsTheRowsAndNotTheirSpelling) {
  const auto fingerprint = [&](std::string_view file, const std::string& more = "") {
    load(text_feature() + more, file);
    return summary_.fingerprint();
  };
  const uint64_t plain = fingerprint("text,y\na,p\nb,n\n");
  EXPECT_EQ(plain, fingerprint("id;y;text\r\n1;p;\"a\"\r\n2;n;b"));
  EXPECT_EQ(plain, fingerprint("y:p text:a\ntext:b y:n\n", "format: SLOTS"));
  EXPECT_NE(plain, fingerprint("text,y\nb,n\na,p\n"));
  // Checkpoints hold it, so its definition cannot change.
  uint64_t chain = 0;
  for (const char* cell : {"p", "a", "n", "b"}) chain = hash_combine(chain, hash(cell));
  EXPECT_EQ(plain, chain);
}

TEST_F(CorpusTest, DataThatCannotBeLearnedFromIsRefused) {
  EXPECT_THAT(load_error(text_feature(), "text,y\n"), HasSubstr("t.csv:1: there is no usable row"));
  EXPECT_THAT(load_error(text_feature(), "text,y\na,p\nb,\n"),
              HasSubstr("t.csv:3: the label, \"y\", is empty"));
  EXPECT_THAT(load_error(text_feature(), "text,y\n,p\n,n\n"),
              HasSubstr("data.feature[0]: is empty in every row"));
  EXPECT_THAT(load_error(text_feature() + "max_bad_rows: 9", "text,y\na,\nb,c,d\n"),
              HasSubstr("there is no usable row"));
  EXPECT_THAT(load_error(text_feature("columns: 'Y'"), "text,y\na,p\n"), HasSubstr("is the label"));

  std::string huge = "text,y\na,p\n";
  for (size_t i = 0; i <= Schema::kMostTokens; ++i) huge += "a ";
  huge += ",n\n";
  for (const char* options : {"", "buckets: 9"}) {
    EXPECT_THAT(load_error(text_feature(options), huge),
                HasSubstr("t.csv:3: the feature \"text\" has more than 1000000 tokens"));
  }
  load(text_feature("max_tokens: 2"), huge);
  EXPECT_EQ(ids().size(), 3);
}

TEST_F(CorpusTest, BadRowsAreSkippedUpToTheLimitAndLeaveNoTrace) {
  load(text_feature(), "text,y\na,p\nb,n\n");
  const std::string clean = summary_.SerializeAsString();
  const std::string_view dirty = "text,y\nx,\na,p\nx,y,z\nb,n\n";
  load(text_feature() + "max_bad_rows: 2", dirty);
  EXPECT_EQ(summary_.SerializeAsString(), clean);
  EXPECT_EQ(train_->origin(1), scratch_ / "t.csv:5");
  EXPECT_THAT(load_error(text_feature() + "max_bad_rows: 1", dirty),
              AllOf(HasSubstr("t.csv:4: "), HasSubstr("more than data.max_bad_rows, 1"),
                    HasSubstr("t.csv:2: ")));
}

TEST_F(CorpusTest, AShareOfEachLabelIsHeldOutByTheSeedAndTeachesNothing) {
  std::string rows = "text,y\nlonely,rare\n";
  for (int row = 0; row < 3000; ++row)
    rows += fmt::format("own{},{}\n", row, row < 2700 ? "a" : "b");
  const auto held_out = [&] {
    load(text_feature() + "valid_fraction: 0.15", rows);
    std::set<std::string> origins;
    for (int64_t i = 0; i < valid_->size(); ++i) origins.insert(valid_->origin(i));
    return origins;
  };
  const std::set<std::string> first = held_out();
  const Batch valid = all_of(*valid_);
  const Ints labels = valid.labels.to_vector<int32_t>();
  EXPECT_NEAR(std::ranges::count(labels, 0), 405, 1);
  EXPECT_NEAR(std::ranges::count(labels, 1), 45, 1);
  EXPECT_THAT(summary_.label(), ElementsAre("a", "b", "rare"));
  EXPECT_EQ(train_->size() + valid_->size(), 3001);
  EXPECT_EQ(summary_.vocabulary(0).token_size(), train_->size());
  EXPECT_THAT(valid.features[0].to_vector<int32_t>(), Each(0));

  seed_ = 2;
  EXPECT_NE(held_out(), first);
  EXPECT_THAT(load_error(text_feature() + "valid_fraction: 0.5", "text,y\na,p\nb,n\n"),
              HasSubstr("holds out none of the 2 rows"));
}

TEST_F(CorpusTest, TheNumberOfThreadsChangesNothing) {
  std::string rows = "text,y\n";
  for (int row = 0; row < 5000; ++row)
    rows += fmt::format("w{} w{} w{},{}\n", row % 7, row % 131, row, row % 3);
  std::vector<Ints> results;
  for (const int threads : {1, 2, 16}) {
    local_file_system().remove_all(scratch_ / "cache");
    threads_ = threads;
    load(text_feature("ngrams: 2"), rows);
    results.push_back(ids());
    EXPECT_EQ(train_->origin(4999), scratch_ / "t.csv:5001");
  }
  EXPECT_EQ(results[0].size(), 5 * 5000);
  EXPECT_THAT(results, Each(results[0]));
}

TEST_F(CorpusTest, TheCacheIsKeyedByContentAndSettings) {
  const auto entries = [&] {
    return std::ranges::count_if(local_file_system().list(scratch_ / "cache"),
                                 [](const auto& name) { return !name.starts_with("hashes-"); });
  };
  load(text_feature(), "text,y\na b,p\nb,n\n");
  const auto for_one = entries();
  load(text_feature(), "text,y\na b,p\nb,n\n");
  EXPECT_EQ(entries(), for_one);
  load(text_feature(), "text,y\na a,p\nb,n\n");
  EXPECT_THAT(ids(), ElementsAre(1, 1, 2));
  load(text_feature("max_tokens: 1"), "text,y\na a,p\nb,n\n");
  EXPECT_THAT(ids(), ElementsAre(1, 2));
  EXPECT_EQ(entries(), 3 * for_one);
}

TEST_F(CorpusTest, ALanguageModelPredictsEachTokenOnceFromTheOneBefore) {
  load(
      "format: TEXT feature { name: 'text' text { tokenizer: WHITESPACE min_count: 1 } } "
      "next_token { window: 2 }",
      " a b <unk> \n\nb a a\na b\n", "a new\n");
  EXPECT_THAT(summary_.vocabulary(0).token(), ElementsAre("a", "<eos>", "b"));
  EXPECT_EQ(summary_.tokens(), 11);
  const TokenBuffer buffer = valid_->tokens({0, 99});
  const TokenRun valid = buffer.run();
  EXPECT_THAT(Ints(valid.tokens.begin(), valid.tokens.end()), ElementsAre(1, kUnknownWord, 2));

  // The stream 1 3 0 | 2 3 1 1 | 2 1 3 2, in three runs.
  const std::unique_ptr<Feed> feed = Feed::of(config_.job, *train_);
  EXPECT_EQ(feed->pace().steps_left({}, 1), 2);
  const Batch first = feed->batch({}, {0, 3}, Device::kCpu);
  EXPECT_THAT(first.features[0].to_vector<int32_t>(), ElementsAre(2, 1, 0, 2, 1, 2));
  EXPECT_THAT(first.labels.to_vector<int32_t>(), ElementsAre(1, 3, 2, 3, 2, 1));
  const Position next = feed->pace().after_batch({});
  const Batch last = feed->batch(next, {0, 3}, Device::kCpu);
  EXPECT_THAT(last.features[0].to_vector<int32_t>(), ElementsAre(3, 3, 1, 1, 3));
  EXPECT_THAT(last.labels.to_vector<int32_t>(), ElementsAre(0, 1, 1, 3, 2));
  EXPECT_THAT(last.labels.spec().levels[0].on_host(), ElementsAre(0, 1, 3, 5));
  EXPECT_EQ(feed->label_count(next), 5);
  EXPECT_THAT(feed->examples(next, {0, 3}), ElementsAre(0, 1, 1, 2, 2));
  EXPECT_EQ(feed->pace().after_batch(next).epochs_done, 1);
}

}  // namespace lockstep::data
