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
  EXPECT_THAT(found.notes, HasSubstr("extra cells of 192 rows"));
}

TEST(Rows, ExtraCellsAmongNumbersAreNeitherIgnoredNorShifted) {
  for (const char* header : {"label,x\n", "label,x,\n"}) {
    const auto table = [&](int every) {
      return lines_of(header, 60, [&](int i) {
        return fmt::format("{},{}{}", i % 2, i % 7, i % every == 9 ? ",234" : "");
      });
    };
    const Guess skipping = guess("a.csv", table(60));
    EXPECT_EQ(skipping.data().max_bad_rows(), 1);
    EXPECT_THAT(skipping.notes, HasSubstr("a.csv:11: the header has 2 columns"));
    EXPECT_THAT(refusal("a.csv", table(11)),
                AllOf(HasSubstr("5 of 60 rows are malformed"), HasSubstr("data.max_bad_rows=5")));
    EXPECT_EQ(guess("a.csv", table(11), given("max_bad_rows: 5")).data().max_bad_rows(), 5);
  }
}

TEST(Rows, ALabelIsNotLostAmongStrays) {
  EXPECT_THAT(refusal("a.csv", lines_of("label,x\n", 200,
                                        [](int i) {
                                          return i % 70 == 9
                                                     ? "rare,1,5"
                                                     : fmt::format("{},{}", yes_or_no(i), i % 7);
                                        })),
              HasSubstr("most with the label \"rare\""));
}

TEST(Rows, TotalsDecideNothing) {
  const auto table = [](const std::string& header, const char* row) {
    return lines_of(header, 100, [&](int i) {
      return fmt::format(fmt::runtime(row), yes_or_no(i), 10 + i % 5, 100 + i % 25);
    });
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {table("label,units,cost\n", "{},{},{}"), "Total,1200,11200\n"},
      {table("units,cost,label\n", "{1},{2},{0}"), "1200,11200,\n"},
      {table("kind,units,cost\n", "{},{},{}"), "Grand total,\"1,200\",\"11,200\"\n"},
      {table("kind,units,cost\n", "{},{},{}"), ",1200,11200\n"}};
  for (const auto& [rows, totals] : cases) {
    const Guess clean = guess("a.csv", rows);
    const Guess found = guess("a.csv", rows + totals);
    EXPECT_EQ(found.features(), clean.features()) << totals;
    EXPECT_EQ(found.task(), clean.task()) << totals;
    EXPECT_EQ(found.summary.examples(), clean.summary.examples()) << totals;
    EXPECT_FALSE(found.data().has_max_bad_rows()) << totals;
  }
}

TEST(Rows, CopiesOfAFewAreNotHeldOut) {
  const std::string table =
      lines_of("text,label\n", 200, [](int i) { return sentence(i % 2) + "," + yes_or_no(i); });
  const Guess found = guess("a.csv", table);
  EXPECT_FALSE(found.data().has_valid_fraction());
  EXPECT_THAT(found.notes, HasSubstr("not evaluated"));
  EXPECT_TRUE(guess("a.csv", table, given("group_copies: false")).data().has_valid_fraction());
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
  for (const std::string& content : {table, data::gzipped(table), data::zstd_packed(table)}) {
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
