#include <bit>
#include <cmath>
#include <set>

#include "base/hash.h"
#include "tests/trainer/data/corpus_test.h"
#include "trainer/data/tokenizer.h"

namespace lockstep::data {

TEST(Tokenizer, NormalisesAndSplitsWordsMarksAndCjk) {
  const auto words = [](std::string_view text) {
    std::vector<std::string> tokens;
    split_words(text, [&](std::string_view token) { return !tokens.emplace_back(token).empty(); });
    return tokens;
  };
  EXPECT_THAT(words(" Don't pay $5x?!\n"),
              ElementsAre("don", "'", "t", "pay", "$", "5x", "?", "!"));
  EXPECT_THAT(words("Stra\u00DFe \uFB01n\u00A0\uFF21 cafe\u0301"),
              ElementsAre("strasse", "fin", "a", "caf\u00E9"));
  EXPECT_THAT(words("a\u4E2D\u6587b"), ElementsAre("a", "\u4E2D", "\u6587", "b"));
  EXPECT_THAT(words("\u0E14\u0E35\u0E21\u0E32 \u1781\u17D2\u1798\u17C2"),
              ElementsAre("\u0E14\u0E35", "\u0E21", "\u0E32", "\u1781\u17D2", "\u1798\u17C2"));
  EXPECT_THAT(words(""), IsEmpty());
}

using FeatureTest = CorpusTest;

TEST_F(FeatureTest, TextHashesTheNgramsOfTheKeptTokens) {
  load(text_feature("ngrams: 3 buckets: 1000 max_tokens: 3"), "text,y\nA b c d,p\n,n\n");
  Ints expected;
  for (const char* token : {"a", "b", "c", "a b", "a b c", "b c"}) {
    expected.push_back(static_cast<int32_t>(hash(token) % 1000));
  }
  EXPECT_EQ(ids(), expected);
}

TEST_F(FeatureTest, IdsAreOneSequenceForEachColumnWithASaltOfItsOwn) {
  const auto feature = [](const char* more) {
    return fmt::format(
        "feature {{ name: 'x' ids {{ columns: ['a', 'b'] separator: '|' buckets: 999983 {} }} }}",
        more);
  };
  const std::string_view rows = "a,b,label\n7 | 8||,7.0,p\n,18446744073709551615,n\n";
  const auto id = [](const char* value, uint64_t salt) { return hash(value, salt) % 999983; };
  load(feature(""), rows);
  EXPECT_THAT(ids(), ElementsAre(id("7", hash("a")), id("8", hash("a")), id("7", hash("b")),
                                 id("18446744073709551615", hash("b"))));
  const OffsetLevels levels = all_of(*train_).features[0].spec().levels;
  ASSERT_EQ(levels.size(), 2);
  EXPECT_THAT(levels[0].on_host(), ElementsAre(0, 2, 4));
  EXPECT_THAT(levels[1].on_host(), ElementsAre(0, 2, 3, 3, 4));

  load(feature("shared: true"), rows);
  const Ints shared = ids();
  EXPECT_EQ(shared[0], shared[2]);
  load(feature("shared: true") + " format: SLOTS",
       "label:p a:7 b:7 a:8\nb:18446744073709551615 label:n\n");
  EXPECT_EQ(ids(), shared);
}

TEST_F(FeatureTest, NumbersAreTransformedWithStatisticsOfTheTrainingRows) {
  const auto feature = [](const char* more) {
    return fmt::format("feature {{ name: 'x' numbers {{ columns: ['a', 'b'] {} }} }}", more);
  };
  const std::string_view rows = "a,b,label\n-1,5,p\n3,5,n\nNA,,n\n";
  load(feature(""), rows);
  EXPECT_THAT(numbers(), ElementsAre(-1, 5, 3, 5, 0, 0));
  load(feature("transform: SIGNED_LOG1P missing: 1"), rows);
  EXPECT_THAT(numbers(),
              testing::Pointwise(testing::FloatEq(),
                                 Floats{-std::log(2.0F), std::log(6.0F), std::log(4.0F),
                                        std::log(6.0F), std::log(2.0F), std::log(2.0F)}));
  load(feature("transform: STANDARDIZE"), rows, "a,b,label\n101,6,p\n");
  EXPECT_THAT(numbers(), ElementsAre(-1, 0, 1, 0, 0, 0));
  EXPECT_THAT(all_of(*valid_).features[0].to_vector<float>(), ElementsAre(50, 1));

  EXPECT_THAT(load_error(feature(""), "a,b,label\n1,2,p\n1,two,n\n"),
              HasSubstr("t.csv:3: column \"b\": \"two\" is not a number"));
  EXPECT_THAT(load_error(feature(""), "a,b,label\nNA,,p\n"), HasSubstr("is empty in every row"));
}

TEST_F(FeatureTest, AListOfNumbersMayBeACellAnArrayOrARepeatedSlot) {
  const std::string feature = "feature { name: 'x' numbers { size: 2 } } ";
  for (const auto& [format, rows] :
       {std::pair{"CSV", "x,label\n\"[1.5, 2]\",p\n,n\n"},
        {"JSONL", "{\"x\":[1.5,2],\"label\":\"p\"}\n{\"label\":\"n\"}\n"},
        {"SLOTS", "x:1.5 x:2 label:p\nlabel:n\n"}}) {
    load(feature + "format: " + format, rows);
    EXPECT_THAT(numbers(), ElementsAre(1.5, 2, 0, 0)) << format;
  }
  EXPECT_THAT(load_error(feature, "x,label\n1 2 3,p\n"),
              HasSubstr("t.csv:2: column \"x\": has 3 numbers"));
}

TEST_F(FeatureTest, LabelsSuitTheLoss) {
  const auto labels = [&] { return all_of(*train_).labels.to_vector<float>(); };
  const std::string binary = "BINARY_CROSS_ENTROPY";
  load(text_feature(), "text,y\na,spam\nb,ham\n", "", binary);
  EXPECT_THAT(labels(), ElementsAre(1, 0));
  load(text_feature() + "positive_label: 'ham'", "text,y\na,spam\nb,ham\n", "", binary);
  EXPECT_THAT(labels(), ElementsAre(0, 1));
  EXPECT_THAT(load_error(text_feature() + "positive_label: 'x'", "text,y\na,0\nb,1\n", binary),
              HasSubstr("the labels are \"0\" and \"1\", not \"x\""));
  EXPECT_THAT(load_error(text_feature(), "text,y\na,0\nb,1\nc,2\n", binary),
              HasSubstr("t.csv:4: \"2\" is a third label"));
  EXPECT_THAT(load_error(text_feature(), "text,y\na,0\n", binary), HasSubstr("needs two"));

  load(text_feature() + "decimal_comma: true", "text;y\na;-1,5\nb;2\n", "", "SQUARED_ERROR");
  EXPECT_EQ(summary_.label_statistics().lowest(), -1.5);
  EXPECT_THAT(labels(), ElementsAre(-1, 1));
  EXPECT_THAT(load_error(text_feature(), "text,y\na,1\nb,high\n", "SQUARED_ERROR"),
              HasSubstr("t.csv:3: the label, \"y\", must be a number"));
}

TEST_F(FeatureTest, AnEmptyItemOfAListKeepsItsPlace) {
  const std::string feature = "feature { name: 'x' numbers { size: 3 missing: 9 } }";
  load(feature, "x,label\n\"4,,6\",p\n1;2;3;,n\n;2;,n\n");
  EXPECT_THAT(numbers(), ElementsAre(4, 9, 6, 1, 2, 3, 9, 2, 9));
  EXPECT_THAT(load_error(feature, "x,label\n1;;2;3,p\n"), HasSubstr("has 4 numbers"));
}

TEST_F(FeatureTest, AStoredModelMayTakeUnspacedTextForOneWord) {
  load(text_feature("cut_unspaced: false"), "text,y\n\u0E14\u0E35\u0E21\u0E32,p\n");
  EXPECT_THAT(summary_.vocabulary(0).token(), ElementsAre("\u0E14\u0E35\u0E21\u0E32"));
}

TEST_F(FeatureTest, EachColumnKeepsItsShareOfTheTokens) {
  load(text_feature("columns: ['a', 'b', 'c'] max_tokens: 5"),
       "a,b,c,y\na1 a2 a3 a4 a5 a6,b1 b2 b3,c1,p\n");
  EXPECT_THAT(summary_.vocabulary(0).token(), ElementsAre("a1", "a2", "b1", "b2", "c1"));
}

TEST_F(FeatureTest, FewIdsEachHaveARowOfTheirOwn) {
  std::string rows = "x,label\n";
  for (int i = 0; i < 6000; ++i) rows += fmt::format("shop{},{}\n", i % 3000, i % 2);
  load("feature { name: 'x' ids { buckets: 3000 } }", rows, "x,label\nshop3000,1\n");
  const Ints all = ids();
  EXPECT_EQ(std::set(all.begin(), all.end()).size(), 3000);
  EXPECT_TRUE(std::equal(all.begin(), all.begin() + 3000, all.begin() + 3000));
  EXPECT_EQ(std::ranges::max(all), 2999);
  EXPECT_THAT(all_of(*valid_).features[0].to_vector<int32_t>(),
              ElementsAre(hash("shop3000", hash("x")) % 3000));
}

TEST_F(FeatureTest, AnIdIsOneInEitherUnicodeForm) {
  const std::string rows = "x,label\nZ\u00FCrich,p\nZu\u0308rich,n\n";
  load("feature { name: 'x' ids {} }", rows);
  EXPECT_EQ(ids()[0], ids()[1]);
  load("feature { name: 'x' ids {} } exact_labels: true", rows);
  EXPECT_NE(ids()[0], ids()[1]);
}

TEST_F(FeatureTest, NoHashOfAnIdOfOneRowIsKept) {
  std::string rows = "x,label\n";
  for (int i = 0; i < 3000; ++i) rows += fmt::format("{0}|{0},{1}\n", i, i % 2);
  load("feature { name: 'x' ids { buckets: 4000 separator: '|' } }", rows);
  EXPECT_THAT(summary_.vocabulary(0).moved_hash(), IsEmpty());
}

TEST_F(FeatureTest, AListInACellIsTheListOfJsonLines) {
  for (const char* kind : {"ids {}", "text { buckets: 999 }"}) {
    const std::string feature = fmt::format("feature {{ name: 'x' {} }} ", kind);
    load(feature + "format: JSONL", R"({"x": ["a b", 7], "label": 1}
{"x": [], "label": 0}
{"x": "[gone]", "label": 0})");
    const Ints expected = ids();
    const std::string_view table = "x,label\n\"['a b', 7]\",1\n[],0\n[gone],0\n";
    load(feature, table);
    EXPECT_EQ(ids(), expected);
    load(feature + "read_lists: false", table);
    EXPECT_NE(ids(), expected);
  }
}

TEST_F(FeatureTest, AWeightedIdIsFollowedByItsWeight) {
  const std::string feature = "feature { name: 'x' ids { weighted: true separator: ' ' } }";
  load(feature, "x,label\n7:0.5 9:-1,p\n,n\n7:3,n\n");
  const auto id = [](const char* value) { return hash(value, hash("x")) % 262144; };
  const auto bits = [](float weight) { return std::bit_cast<int32_t>(weight); };
  EXPECT_THAT(ids(), ElementsAre(id("7"), bits(0.5), id("9"), bits(-1), id("7"),
                                 bits(static_cast<float>(1 + std::log(3.0)))));
  EXPECT_THAT(all_of(*train_).features[0].spec().levels.back().on_host(), ElementsAre(0, 2, 2, 3));
  EXPECT_THAT(load_error(feature, "x,label\n7:inf,p\n"), HasSubstr("t.csv:2: column \"x\""));
}

TEST_F(FeatureTest, ADateGivesItsNumbersAndAGapZeros) {
  load("feature { name: 'x' numbers { dates: true } }", "x,label\n2000-01-01,p\n,n\n");
  Floats expected = {0, 0, 1, 1 / 31.0F, 0, 0, 0, 0, 0, 0, 1, 0, 1};
  expected.resize(26);
  EXPECT_THAT(numbers(), testing::Pointwise(testing::FloatEq(), expected));
}

TEST_F(FeatureTest, AJsonNumberHasAPointWhateverTheStringsHave) {
  load("format: JSONL decimal_comma: true feature { name: 'x' numbers { size: 2 } }",
       R"({"x": [1.125, "1.125"], "label": 1})");
  EXPECT_THAT(numbers(), ElementsAre(1.125, 1125));
}

TEST_F(FeatureTest, AnAmbiguousCellIsNeverSkipped) {
  const std::string lenient = "max_bad_rows: 9 feature { name: 'x' numbers { %s } } ";
  const auto with = [&](const char* options) {
    return std::string(lenient).replace(lenient.find("%s"), 2, options);
  };
  const std::string_view rows = "x,label\n900,1\n\"1,100\",2\n";
  EXPECT_THAT(load_error(with(""), rows),
              AllOf(HasSubstr("t.csv:3: column \"x\""), HasSubstr("data.decimal_comma")));
  load(with("") + "decimal_comma: false", rows);
  EXPECT_THAT(numbers(), ElementsAre(900, 1100));
  EXPECT_THAT(load_error(with(""), "x,label\n1,900\n2,\"1,100\"\n", "SQUARED_ERROR"),
              HasSubstr("data.decimal_comma"));
  EXPECT_THAT(load_error(with("dates: true"), "x,label\n31/01/2024,p\n01/02/2024,n\n"),
              HasSubstr("data.date_order"));
}

}  // namespace lockstep::data
