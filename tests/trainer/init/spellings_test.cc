#include "tests/trainer/init/guessing.h"

namespace lockstep::init {
namespace {

/// A table whose columns `x` and `z` go through the given cells.
std::string table_of(char delimiter, const std::vector<std::string>& xs,
                     const std::vector<std::string>& zs = {"1", "2", "5"}) {
  return lines_of(fmt::format("x{0}z{0}label\n", delimiter), 120, [&](int i) {
    return fmt::format(R"("{1}"{0}"{2}"{0}{3})", delimiter, xs[i % xs.size()], zs[i % zs.size()],
                       yes_or_no(i / 7));
  });
}

/// Over the training rows.
double mean_of_x(const std::string& table, const Request& request = {}) {
  const Guess found = guess("a.csv", table, request);
  EXPECT_THAT(found.features(), ElementsAre("numbers: x, z"));
  EXPECT_FALSE(found.data().has_max_bad_rows());
  return found.summary.statistics(0).mean(0);
}

TEST(Notation, ACellThatReadsOneWaySettlesAllColumns) {
  for (const char delimiter : {',', ';', '\t'}) {
    EXPECT_NEAR(mean_of_x(table_of(delimiter, {"1.200", "1.300"}, {"0,5", "2"})), 1250, 50);
    EXPECT_NEAR(mean_of_x(table_of(delimiter, {"1.200", "1.300"}, {"0.5", "2"})), 1.25, 0.05);
    EXPECT_NEAR(mean_of_x(table_of(delimiter, {"1,200", "1,300"}, {"0.5", "2"})), 1250, 50);
    EXPECT_NEAR(mean_of_x(table_of(delimiter, {"1.200,50 €", "1.300,00 €", "N/A"})), 1250, 50);
  }
}

TEST(Notation, OtherValuesAndTheDelimiterSettleTheRest) {
  EXPECT_NEAR(mean_of_x(table_of(',', {"900", "1,100"})), 1000, 100);
  EXPECT_NEAR(mean_of_x(table_of('\t', {"900", "1,100"})), 1000, 100);
  EXPECT_NEAR(mean_of_x(table_of(';', {"900", "1.100"})), 1000, 100);
  EXPECT_NEAR(mean_of_x(table_of('\t', {"1.200 €", "1.300 €"})), 1250, 50);
  EXPECT_NEAR(mean_of_x(table_of(';', {"1,200", "1,300"})), 1.25, 0.05);
  EXPECT_NEAR(mean_of_x(table_of(',', {"1.200", "1.300"})), 1.25, 0.05);
}

TEST(Notation, WhatStaysOpenOrContradictsIsRefused) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {table_of('\t', {"1,200"}), "1,200"},        {table_of(';', {"1.200"}), "1.200"},
      {table_of('\t', {"900", "1.100"}), "1.100"}, {table_of(';', {"900", "1,100"}), "1,100"},
      {table_of(',', {"900", "1.100"}), "1.100"},  {table_of(';', {"1,5"}, {"2.5"}), "1,5"}};
  for (const auto& [table, cell] : cases) {
    EXPECT_THAT(refusal("a.csv", table),
                AllOf(HasSubstr(quote(cell) + " in \"x\""), HasSubstr("data.decimal_comma")));
  }
  EXPECT_NEAR(mean_of_x(table_of('\t', {"1,200", "1,300"}), given("decimal_comma: false")), 1250,
              50);
}

TEST(Notation, OneGroupedNumberAmongManyFractionsIsRead) {
  const Guess found = guess(
      "a.tsv", lines_of("x\tlabel\n", 5000, [](int i) {
        return fmt::format("{}\t{}", i == 4321 ? "1,250" : fmt::format("{}.5", i % 89), i % 2);
      }));
  EXPECT_TRUE(found.data().has_decimal_comma());
  EXPECT_FALSE(found.data().decimal_comma());
}

TEST(Notation, ListsAndAddressesAreNoEvidence) {
  const Guess found =
      guess("a.csv", table_of(',', {"3,7", "3,7,9", "4"}, {"10.200.100.100", "10.0.0.1"}));
  EXPECT_FALSE(found.data().has_decimal_comma());
  EXPECT_THAT(found.features(), ElementsAre("categories: z", "lists: x"));
  std::vector<std::string> mostly_pairs(11, "3,7");
  mostly_pairs.emplace_back("3,7,9");
  EXPECT_FALSE(guess("a.csv", table_of(';', mostly_pairs)).data().has_decimal_comma());
}

TEST(Notation, ARowOutsideTheSampleIsReadOrRefusedWithItsLine) {
  const auto table = [](char delimiter) {
    return lines_of(fmt::format("x{}label\n", delimiter), 200'000, [&](int i) {
      return fmt::format("{}{}{}", i == 150'000 ? "\"1,250\"" : std::to_string(i % 89), delimiter,
                         i % 2);
    });
  };
  EXPECT_FALSE(guess("a.csv", table(',')).data().has_max_bad_rows());
  EXPECT_THAT(refusal("a.csv", table('|')),
              AllOf(HasSubstr("a.csv:150002: column \"x\""), HasSubstr("data.decimal_comma")));
}

TEST(Dates, GiveFeaturesInTheOrderThatTheirCellsShow) {
  const auto order_of = [](const std::vector<std::string>& dates, const Request& request = {}) {
    const Guess found = guess("a.csv", table_of(',', dates), request);
    EXPECT_THAT(found.features(), ElementsAre("numbers: z", "dates: x"));
    EXPECT_TRUE(found.data().feature(1).numbers().dates());
    return found.data().has_date_order() ? found.data().date_order() : 0;
  };
  EXPECT_EQ(order_of({"2024-03-01T10:00:00Z", "March 5, 2024", "N/A"}), 0);
  EXPECT_EQ(order_of({"01.02.2024", "03.02.2024"}), 0);
  EXPECT_EQ(order_of({"1/2/24 9:05 PM", "25/2/24"}), config::Data::DAY_FIRST);
  EXPECT_EQ(order_of({"1/2/2024", "2/25/2024"}), config::Data::MONTH_FIRST);
  EXPECT_EQ(order_of({"1/2/2024", "1/3/2024"}, given("date_order: DAY_FIRST")),
            config::Data::DAY_FIRST);
  for (const auto& table : {table_of(',', {"1/2/2024", "1/3/2024"}),
                            table_of(',', {"25/2/2024", "1/3/2024"}, {"2/25/2024", "1/3/2024"})}) {
    EXPECT_THAT(refusal("a.csv", table),
                AllOf(HasSubstr("/2024\" in \"x\""), HasSubstr("data.date_order")));
  }
}

TEST(Dates, NumbersAreDatesByTheirName) {
  const auto feature_of = [](const std::string& name, int64_t first) {
    return guess("a.csv",
                 lines_of(name + ",label\n", 60,
                          [&](int i) { return fmt::format("{},{}", first + i % 27, i % 2); }))
        .data()
        .feature(0)
        .name();
  };
  EXPECT_EQ(feature_of("created_at", 1'700'000'000), "dates");
  EXPECT_EQ(feature_of("OrderDate", 45'000), "dates");
  EXPECT_EQ(feature_of("date", 20'240'101), "dates");
  EXPECT_EQ(feature_of("salary", 45'000), "numbers");
  EXPECT_EQ(feature_of("time", 12'000), "numbers");
}

}  // namespace
}  // namespace lockstep::init
