#include "tests/trainer/data/corpus_test.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/tokenizer.h"

namespace lockstep::data {

class LongRowTest : public CorpusTest {
 protected:
  static std::string repeated(std::string_view text, size_t times) {
    std::string all;
    while (times-- > 0) all += text;
    return all;
  }

  static std::vector<std::string> words_of(std::string_view text) {
    std::vector<std::string> tokens;
    split_words(text, [&](std::string_view token) { return !tokens.emplace_back(token).empty(); });
    return tokens;
  }
};

TEST_F(LongRowTest, MarksAreOrderedByClassAndOtherwiseKeepTheirOrder) {
  // Two marks above, of class 230, and two below, of class 220. Swapping would take an hour.
  constexpr size_t kTimes = 200'000;
  EXPECT_TRUE(fold_case("Q" + repeated("\u0305\u0317\u0310\u0316", kTimes) + "Q") ==
              "q" + repeated("\u0317\u0316", kTimes) + repeated("\u0305\u0310", kTimes) + "q");
  EXPECT_EQ(fold_case("E\u0302\u0323"), "\u1EC7");
}

TEST_F(LongRowTest, TokensDoNotDependOnWhereALongTextIsCut) {
  const std::string odd =
      "Stra\u00DFe E\u0302\u00AD\u0323 \u1112\u1161\u11AB\u3131\u314F "
      "\uFF76\uFF9E\uFDFA\u09C7\u09BE=\u0338";
  const std::vector<std::string> expected = words_of(odd);
  for (size_t inside = 0; inside <= odd.size(); ++inside) {
    EXPECT_EQ(words_of(std::string((1 << 16) - inside, ' ') + odd), expected) << inside;
  }
  EXPECT_TRUE(words_of(repeated("\u00C9a", 100'000)) == std::vector{repeated("\u00E9a", 100'000)});
}

TEST_F(LongRowTest, ARowOfTooManyTokensIsSkippedLikeAnyBadRow) {
  // Each of these is six tokens in three bytes.
  const std::string rows = "text,y\na,p\n" + repeated("\u3316", 170'000) + ",n\nb,n\n";
  EXPECT_THAT(load_error(text_feature(), rows),
              AllOf(HasSubstr("t.csv:3: "), HasSubstr("max_tokens"), HasSubstr("max_bad_rows")));
  load(text_feature() + "max_bad_rows: 1", rows);
  EXPECT_THAT(ids(), ElementsAre(1, 2));
  EXPECT_EQ(train_->origin(1), scratch_ / "t.csv:4");
}

TEST_F(LongRowTest, SoIsALineThatIsTooLongOrHasTooManyCells) {
  const std::string text(65 << 20, 'x');
  const std::string settings = text_feature() + "max_bad_rows: 2";
  load(settings, "text,y\na,p\n\"" + text + "\",n\n" + std::string(1'000'000, ',') + "\nb,n\n");
  EXPECT_THAT(ids(), ElementsAre(1, 2));
  EXPECT_EQ(train_->origin(1), scratch_ / "t.csv:5");
  EXPECT_THAT(load_error(settings, "text,y\na,p\n\"" + text + "\nc,n\nend\",n\n"),
              HasSubstr("unclear where the row ends"));
}

}  // namespace lockstep::data
