#include "trainer/data/dataset.h"

#include "base/hash.h"
#include "base/temporary_directory.h"
#include "tests/support/checks.h"
#include "trainer/data/tokenizer.h"

namespace lockstep::data {

TEST(Tokenizer, NormalisesAndSplitsWordsMarksAndCjk) {
  const auto words = [](std::string_view text) {
    std::vector<std::string> tokens;
    split_words(text, tokens);
    return tokens;
  };
  EXPECT_THAT(words(" Don't pay $5x?!\n"),
              ElementsAre("don", "'", "t", "pay", "$", "5x", "?", "!"));
  EXPECT_THAT(words("Stra\u00DFe \uFB01n\u00A0\uFF21 cafe\u0301"),
              ElementsAre("strasse", "fin", "a", "caf\u00E9"));
  EXPECT_THAT(words("a\u4E2D\u6587b"), ElementsAre("a", "\u4E2D", "\u6587", "b"));
  EXPECT_THAT(words(""), IsEmpty());
}

class DatasetTest : public testing::Test {
 protected:
  config::LoadedJob job(const std::string& text_options, std::string_view train,
                        std::string_view valid = "text,y\nb new,n\nb,other\n") const {
    return config::parse_job(
        "data { label: 'y' feature { name: 'text' text {" + text_options +
            "} } } model { layer { linear {} } } optimizer { sgd {} learning_rate: 1 }",
        "job",
        {"data.train=" + write_file(scratch_ / "t.csv", train),
         "data.valid=" + write_file(scratch_ / "v.csv", valid)});
  }

  static Batch batch(const config::LoadedJob& config, Dataset::Split split,
                     const std::vector<int64_t>& rows) {
    const Summary summary = summarize(config);
    return Dataset(config.job.data(), summary, split).batch(rows, Device::kCpu);
  }

  TemporaryDirectory scratch_;
};

TEST_F(DatasetTest, VocabularyAndLabelsComeFromTheTrainingRows) {
  const auto config = job("min_count: 2", "text,y\na b b,p\n,n\nb a c,p\n");
  EXPECT_THAT(summarize(config).vocabulary(0).token(), ElementsAre("b", "a"));
  const Batch train = batch(config, Dataset::Split::kTrain, {2, 1, 0});
  EXPECT_THAT(train.features[0].to_vector<int32_t>(), ElementsAre(1, 2, 0, 2, 1, 1));
  EXPECT_THAT(train.features[0].spec().lod[0].on_host(), ElementsAre(0, 3, 3, 6));
  EXPECT_THAT(train.labels.to_vector<int32_t>(), ElementsAre(1, 0, 1));
  const Batch valid = batch(config, Dataset::Split::kValid, {0, 1});
  EXPECT_THAT(valid.features[0].to_vector<int32_t>(), ElementsAre(1, 0, 1));
  EXPECT_THAT(valid.labels.to_vector<int32_t>(), ElementsAre(0, Dataset::kUnknownLabel));
}

TEST_F(DatasetTest, HashesTheNgramsOfTheKeptTokens) {
  const auto config = job("ngrams: 3 buckets: 1000 max_tokens: 3", "text,y\nA b c d,p\nx,n\n");
  std::vector<int32_t> expected;
  for (const char* token : {"a", "b", "c", "a b", "a b c", "b c"})
    expected.push_back(static_cast<int32_t>(hash(token) % 1000));
  EXPECT_EQ(batch(config, Dataset::Split::kTrain, {0}).features[0].to_vector<int32_t>(), expected);
}

TEST_F(DatasetTest, TheFingerprintFollowsTheRowsAndNotTheirSpelling) {
  const auto fingerprint = [&](std::string_view file) {
    return summarize(job("", file)).fingerprint();
  };
  EXPECT_EQ(fingerprint("text,y\na,p\nb,n\n"), fingerprint("id,y,text\r\n1,p,\"a\"\r\n2,n,b"));
  EXPECT_NE(fingerprint("text,y\na,p\nb,n\n"), fingerprint("text,y\nb,n\na,p\n"));
}

TEST_F(DatasetTest, DataThatCannotBeLearnedFromIsRefused) {
  const auto error = [&](std::string_view file) {
    return error_of([&] { summarize(job("", file)); });
  };
  EXPECT_THAT(error("text,y\n"), HasSubstr("t.csv:1: there is a header, but no row"));
  EXPECT_THAT(error("text,y\na,p\nb,\n"), HasSubstr("t.csv:3: the label, \"y\", is empty"));

  EXPECT_THAT(error("text,y\n,p\n,n\n"), HasSubstr("data.feature[0]: is empty in every row"));
}

}  // namespace lockstep::data
