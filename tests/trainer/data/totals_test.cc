#include "trainer/data/totals.h"

#include "tests/trainer/data/corpus_test.h"

namespace lockstep::data {

class TotalsTest : public CorpusTest {
 protected:
  /// Twelve rows, whose `units` add up to 78 and whose `y` to 1170.
  static std::string rows(std::string_view caption = "north") {
    std::string text;
    for (int i = 1; i <= 12; ++i) text += fmt::format("{},{},{}\n", caption, i, 15 * i);
    return text;
  }
  int64_t kept(const std::string& table, const std::string& more = "",
               const std::string& loss = "SQUARED_ERROR") {
    load("label: 'y' feature { name: 'units' numbers {} } " + more, "region,units,y\n" + table, "",
         loss);
    return train_->size();
  }
};

TEST_F(TotalsTest, ALastRowOfSumsIsLeftOutUnderAnyCaption) {
  for (const char* totals : {"Total,78,1170", ",78,1170", "Yhteenveto,6.5,1170", "Summe,,1170",
                             "TOTAL,78,\"1,170\"", "Total,78,", "Total", "Average,6.5,97.5"}) {
    EXPECT_EQ(kept(rows() + totals + '\n'), 12) << totals;
  }
  EXPECT_EQ(kept(rows() + "Total,78,1170\nMean,6.5,97.5\n"), 12);
  EXPECT_EQ(kept(rows() + "Total,78,1170\n", "keep_totals: true"), 13);
}

TEST_F(TotalsTest, SubtotalsAreLeftOutToo) {
  EXPECT_EQ(kept(rows() + "north Total,78,1170\n" + rows("south") +
                 "south Total,78,1170\nGrand Total,156,2340\n"),
            24);
}

TEST_F(TotalsTest, TwoSumsNeedNoCaptionAndAFootnoteMayFollowOne) {
  EXPECT_EQ(kept(rows() + "north,78,1170\n" + rows("south") + "south,78,1170\n"), 24);
  EXPECT_EQ(kept(rows() + ",,1170\nSource: sales,,\n", "max_bad_rows: 1"), 12);
}

TEST_F(TotalsTest, ARowOfTotalsNeedsNoClass) {
  EXPECT_EQ(kept(rows() + ",78,\n", "", "CROSS_ENTROPY"), 12);
}

TEST_F(TotalsTest, NeitherAWordNorASumAloneMakesOne) {
  EXPECT_EQ(kept(rows("average") + rows("total loss")), 24);
  EXPECT_EQ(kept(rows() + "west,5,1170\n" + rows()), 25);
  EXPECT_EQ(kept("a,1,1\nb,2,2\nc,3,3\n"), 3);
}

TEST_F(TotalsTest, TotalsAboveTheRowsAreRefused) {
  EXPECT_THAT(error_of([&] { kept("all,78,1170\n" + rows()); }),
              HasSubstr("t.csv:2: the first row holds the totals"));
}

}  // namespace lockstep::data
