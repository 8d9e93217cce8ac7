#include "base/hash.h"
#include "tests/trainer/data/formats/support/files.h"
#include "tests/trainer/init/guessing.h"

namespace lockstep::init {
namespace {

std::string with_odd_rows(const std::string& header, int every, const std::string& odd) {
  return lines_of(header, 100,
                  [&](int i) { return i % every == 1 ? odd : yes_or_no(i) + "," + sentence(i); });
}

TEST(Rows, ExtraCellsJoinTheText) {
  for (const int every : {2, 50}) {
    const Guess found =
        guess("a.csv", with_odd_rows("v1,v2\n", every, "no,well, maybe, not") + "no,a b c\n");
    EXPECT_EQ(found.data().extra_cells(), config::Data::JOIN);
    EXPECT_FALSE(found.data().has_max_bad_rows());
  }
}

TEST(Rows, AHeaderThatMostRowsOverrunIsNoTitle) {
  const Guess found =
      guess("a.csv", lines_of("label,text\n", 200, [](int i) {
              return yes_or_no(i) + "," + sentence(i) + (i % 25 == 0 ? "" : ", and more");
            }));
  EXPECT_THAT(found.features(), ElementsAre("text: text"));
  EXPECT_THAT(found.notes, HasSubstr("192 rows with more cells"));
}

TEST(Rows, ExtraCellsAmongNumbersAreIgnoredOnlyUnderSpareColumns) {
  const auto table = [](const std::string& header) {
    return lines_of(header, 60, [](int i) {
      return fmt::format("{},{}{}", i % 2, i % 7, i == 9 ? ",234" : "");
    });
  };
  EXPECT_EQ(guess("a.csv", table("label,x,\n")).data().extra_cells(), config::Data::IGNORE);
  const Guess skipping = guess("a.csv", table("label,x\n"));
  EXPECT_EQ(skipping.data().max_bad_rows(), 1);
  EXPECT_THAT(skipping.notes, HasSubstr("a.csv:11: the header has 2 columns"));
}

TEST(Rows, ThoseWithoutALabelAreSkippedButManyMalformedOnesAreRefused) {
  const Guess found = guess("a.csv", with_odd_rows("label,text\n", 4, ",no label here"));
  EXPECT_EQ(found.data().max_bad_rows(), 25);
  EXPECT_THAT(found.notes, HasSubstr("Skips 25 rows without a label"));
  EXPECT_THAT(refusal("a.csv", with_odd_rows("label,text\n", 3, "short")),
              HasSubstr("33 of 100 rows are malformed"));
}

TEST(Rows, FewOfThemGetMoreEpochsAndAreHeldOutOnlyIfThereAreEnough) {
  const auto of_size = [](int rows) {
    return guess("a.csv", lines_of("text,label\n", rows,
                                   [](int i) { return sentence(i) + "," + yes_or_no(i); }));
  };
  for (int rows = 2; rows < 20; ++rows) {
    const Guess found = of_size(rows);
    EXPECT_EQ(found.summary.examples() < rows, rows > 12) << rows;
  }
  const config::Train small = of_size(100).job.train();
  const config::Train large = of_size(5000).job.train();
  EXPECT_GT(small.epochs(), large.epochs());
  EXPECT_LT(small.batch_size(), large.batch_size());
}

/// Some megabytes that hardly pack, sorted by label, with cells that span lines.
std::string sorted_table(int rows) {
  return lines_of("text,label\n", rows, [&](int i) {
    const uint64_t noise = hash_combine(1, i);
    return fmt::format("\"{:x} one,\n{:x}, two\n\",k{}", noise, hash_combine(2, i), 3 * i / rows);
  });
}

TEST(Rows, ALargeSortedInputIsSampledAllOver) {
  constexpr int kRows = 90'000;
  const std::string table = sorted_table(kRows);
  for (const std::string& content : {table, data::gzipped(table)}) {
    const Guess found = guess("a.csv", content, {.most_bytes = 3 << 19});
    EXPECT_THAT(found.notes,
                AllOf(HasSubstr("from all over the input"), HasSubstr("at least 3 labels"),
                      HasSubstr(R"("k0", "k1", "k2")")));
    const size_t figure = found.notes.find("of about ") + std::size("of about");
    EXPECT_NEAR(std::stod(found.notes.substr(figure)), kRows, kRows / 5.0);
  }
}

TEST(Rows, TwoLabelsInASampleOfSortedRowsMayNotBeAll) {
  const Guess found = guess("a.csv", sorted_table(30'000), {.most_bytes = 1});
  EXPECT_THAT(found.notes, HasSubstr("at least 2 labels"));
  EXPECT_THAT(found.summary.label(), ElementsAre("k0", "k1", "k2"));
}

}  // namespace
}  // namespace lockstep::init
