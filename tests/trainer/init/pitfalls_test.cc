// Files on which a plausible guess gives a wrong model, or a score that flatters.

#include "tests/trainer/init/guessing.h"

namespace lockstep::init {

TEST(Pitfalls, CasesThatAreNumberedByClassDoNotGiveItAway) {
  const auto with_column = [](const std::string& name) {
    return guess("a.csv", lines_of(name + ",pulse,label\n", 200, [](int i) {
                   const int number = i * 37 % 200;
                   return fmt::format("{},{}.5,{}", number, i % 13, number < 100 ? "ill" : "well");
                 }));
  };
  EXPECT_THAT(with_column("case").features(), ElementsAre("numbers: pulse"));
  EXPECT_THAT(with_column("case").notes, HasSubstr("though it follows the label"));
  EXPECT_THAT(with_column("weight").features(), ElementsAre("numbers: weight, pulse"));
}

TEST(Pitfalls, PricesMayHaveThreeDecimals) {
  const auto mean_of = [](char delimiter, const char* form, const char* stray) {
    return guess("a.csv",
                 lines_of(fmt::format("x{}label\n", delimiter), 100,
                          [&](int i) {
                            const std::string price = fmt::format(fmt::runtime(form), 400 + i);
                            return fmt::format("{}{}{}", i == 50 ? stray : price, delimiter, i % 2);
                          }))
        .summary.statistics(0)
        .mean(0);
  };
  EXPECT_NEAR(mean_of('\t', "$1.{}", "$1.450"), 1.45, 0.02);
  EXPECT_NEAR(mean_of(';', "1,{} €", "1,450 €"), 1.45, 0.02);
  EXPECT_NEAR(mean_of('\t', "99.{}", "100"), 99.45, 0.03);
}

TEST(Pitfalls, ACommonWordAmongAmountsIsAKindOfRow) {
  const auto table = [](const char* cheapest) {
    return lines_of("size,price\n", 200, [&](int i) {
      return fmt::format("{},{}", i % 50, i % 50 < 10 ? cheapest : fmt::format("${}.25", i));
    });
  };
  EXPECT_THAT(refusal("a.csv", table("Free")), AllOf(HasSubstr("Free"), HasSubstr("max_bad_rows")));
  const Guess accounts = guess("a.csv", table(" $-   "));
  EXPECT_FALSE(accounts.data().has_max_bad_rows());
  EXPECT_EQ(accounts.summary.label_statistics().lowest(), 0);
}

TEST(Pitfalls, AddressesAndDatesAmongWordsAreText) {
  EXPECT_THAT(guess("a.csv",
                    lines_of("link,seen,label\n", 100,
                             [](int i) {
                               return fmt::format(
                                   "a.org/{}/{},{},{}", i % 3, i,
                                   i % 5 == 0 ? "never" : fmt::format("{}-03-01", 1900 + i), i % 2);
                             }))
                  .features(),
              ElementsAre("text: link, seen"));
}

TEST(Pitfalls, TheUserOfARatingIsNoLabelAndYearsMayBeAHeader) {
  const Guess ratings = guess("a.csv", lines_of("", 600, [](int i) {
                                return fmt::format("U{},B{},{}.0", i % 97, i % 61, 1 + i * i % 5);
                              }));
  EXPECT_EQ(ratings.data().label(), "c3");
  const Guess report = guess("a.csv", lines_of("land,2019,2020,2021\n", 60, [](int i) {
                               return fmt::format("l{},{}.5,{}.5,{}.5", i, i % 7, i % 11, i * i);
                             }));
  EXPECT_EQ(report.data().label(), "2021");
}

TEST(Pitfalls, ACommaThatMayBePartOfAFastTextLabelIsAskedAbout) {
  const std::string lines = lines_of("", 90, [](int i) {
    constexpr std::array kTowns = {"Salem,OR", "Salem,MA", "Reno"};
    return fmt::format("__label__{} {}", kTowns.at(i % 3), sentence(i));
  });
  EXPECT_THAT(refusal("a.txt", lines), HasSubstr("data.exact_labels=true"));
  EXPECT_EQ(guess("a.txt", lines, given("exact_labels: true")).summary.label_size(), 3);
}

}  // namespace lockstep::init
