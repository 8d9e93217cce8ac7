#include "trainer/data/labels.h"

#include "tests/trainer/data/corpus_test.h"

namespace lockstep::data {

using LabelTest = CorpusTest;

TEST_F(LabelTest, ANegationIsNeverThePositiveLabelByDefault) {
  for (const auto& [negative, positive] :
       {std::pair{"no_click", "click"}, {"Not Spam", "Spam"}, {"0", "1"}, {"ham", "spam"}}) {
    load(text_feature(), fmt::format("text,y\na,{}\nb,{}\n", positive, negative), "",
         "BINARY_CROSS_ENTROPY");
    EXPECT_THAT(summary_.label(), ElementsAre(negative, positive));
  }
}

TEST_F(LabelTest, AWholeNumberIsOneLabelInEitherSpelling) {
  load(text_feature(), "text,y\na,0\nb,1.0\n", "text,y\nc,0.0\nd,1\n");
  EXPECT_THAT(all_of(*valid_).labels.to_vector<int32_t>(), ElementsAre(0, 1));
}

TEST_F(LabelTest, SpellingsAreOneLabelUnderTheUsualOne) {
  const std::string rows =
      "text,y\na,NOT  ok\nb,not ok\nc,not ok\nd,Caf\u00E9\ne,cafe\u0301\nf,Caf\u00E9\n";
  load(text_feature() + "positive_label: 'CAF\u00C9'", rows, "text,y\ng,Not Ok\n",
       "BINARY_CROSS_ENTROPY");
  EXPECT_THAT(summary_.label(), ElementsAre("not ok", "Caf\u00E9"));
  EXPECT_THAT(all_of(*train_).labels.to_vector<float>(), ElementsAre(0, 0, 0, 1, 1, 1));
  EXPECT_THAT(all_of(*valid_).labels.to_vector<float>(), ElementsAre(0));
  load(text_feature() + "exact_labels: true", rows);
  EXPECT_EQ(summary_.label_size(), 4);
}

TEST(LabelKey, NumbersAreOneLabelOnlyIfTheyCannotBeCodes) {
  for (const char* one : {"1.0", "1.00", "1.", "+1", "TRUE", "true."})
    EXPECT_EQ(label_key(one), "1");
  for (const char* code : {"007", "1.10", "1e3", "-1", "+", "c++"})
    EXPECT_EQ(label_key(code), code);
}

TEST_F(LabelTest, AWordForAGapIsNoClass) {
  const std::string rows = "text,y\na,none\nb,#N/A\nc,-\nd,NULL\n";
  EXPECT_THAT(load_error(text_feature(), rows),
              AllOf(HasSubstr("t.csv:3"), HasSubstr("data.exact_labels")));
  load(text_feature() + "max_bad_rows: 2", rows);
  EXPECT_THAT(summary_.label(), ElementsAre("-", "none"));
  load(text_feature() + "exact_labels: true", rows);
  EXPECT_EQ(summary_.label_size(), 4);
}

TEST(LabelsOfNumbers, LookLikeAmountsIfTheyHaveFractionsOrHardlyRecur) {
  Summary summary;
  for (int i = 0; i < 30; ++i) summary.add_label(std::to_string(i));
  summary.add_label("on request");
  EXPECT_FALSE(look_like_amounts(summary.label(), 1000));
  EXPECT_TRUE(look_like_amounts(summary.label(), 50));
  summary.add_label("2.5");
  EXPECT_TRUE(look_like_amounts(summary.label(), 1000));
}

}  // namespace lockstep::data
