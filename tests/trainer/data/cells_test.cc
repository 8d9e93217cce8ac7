// What one cell is worth: as a number, a date or a list.

#include <cmath>
#include <random>

#include "tests/support/checks.h"
#include "trainer/data/dates.h"
#include "trainer/data/numbers.h"

namespace lockstep::data {

using enum Notation;

TEST(Numbers, AreReadAsSpreadsheetsWriteThem) {
  constexpr std::pair<const char*, double> kUnambiguous[] = {{" +1.5e3 ", 1500},
                                                             {"-.5", -0.5},
                                                             {"TRUE", 1},
                                                             {"1.234", 1.234},
                                                             {"1,234.5", 1234.5},
                                                             {"1,234,567", 1234567},
                                                             {"12,34,567", 1234567},
                                                             {"1 234", 1234},
                                                             {"1\u202F234", 1234},
                                                             {"1'234.5", 1234.5},
                                                             {"$1,200", 1200},
                                                             {"-$5.25", -5.25},
                                                             {"$-5", -5},
                                                             {"($1,200.00)", -1200},
                                                             {"$ (7)", -7},
                                                             {"(7)", -7},
                                                             {"\u22123", -3},
                                                             {"12-", -12},
                                                             {"12%", 0.12},
                                                             {"12.125 %", 0.12125},
                                                             {"5\u00A0\u20AC", 5},
                                                             {"CHF 12.-", 12},
                                                             {"R$ 9", 9},
                                                             {"30 kr", 30},
                                                             {" $-   ", 0},
                                                             {"AED 746", 746},
                                                             {"Rp746", 746},
                                                             {"\uFF11\uFF12\uFF0E\uFF15", 12.5}};
  for (const auto& [text, value] : kUnambiguous) {
    EXPECT_EQ(as_number(text, kUnsettled), value) << text;
    EXPECT_EQ(as_number(text, kPoint), value) << text;
  }
  constexpr std::pair<const char*, double> kWithComma[] = {
      {"1,25", 1.25},   {"1.234", 1234},   {"1.234,5 \u20AC", 1234.5},
      {"12,5%", 0.125}, {"1,5E+03", 1500}, {"-1 234,5", -1234.5}};
  for (const auto& [text, value] : kWithComma) EXPECT_EQ(as_number(text, kComma), value) << text;
  EXPECT_EQ(as_number("1,234", kPoint), 1234);
}

TEST(Numbers, GapsAreMissingAndOtherTextIsNoNumber) {
  for (const char* gap : {"", " ", "NA", "#N/A", "NaN", "null", "-", "#DIV/0!", "<NA>", "n.a."}) {
    EXPECT_EQ(parse_number(gap, kUnsettled), std::nullopt) << gap;
  }
  const auto error = [](std::string_view text, Notation notation = kUnsettled) {
    return error_of([&] { parse_number(text, notation); });
  };
  for (const char* text : {"inf", "1e39"}) EXPECT_THAT(error(text), HasSubstr("too large"));
  for (const char* text : {"0x10", "+-1", "10 kg", "1,23,4", "1-2", "(5", "--5", "1 23", "1.2.3"}) {
    EXPECT_THAT(error(text), HasSubstr("is not a number"));
  }
  EXPECT_THAT(error("1.5", kComma), HasSubstr("since data.decimal_comma is true"));
  EXPECT_THAT(error("0,125", kPoint), HasSubstr("since data.decimal_comma is false"));
}

TEST(Numbers, ThatDependOnTheNotationAreNeverGuessed) {
  for (const char* text : {"1,234", "1,5", "1.234,5", "1.234 \u20AC", "\u20AC1,659", "1,250%"}) {
    EXPECT_THROW(parse_number(text, kUnsettled), AmbiguousCell) << text;
  }
}

TEST(Numbers, AnyAmountReadsBackInEachNotation) {
  std::mt19937_64 random(5);
  for (int trial = 0; trial < 3000; ++trial) {
    const uint64_t cents = random() >> (14 + random() % 50);
    const bool has_comma = random() % 2 == 0;
    const std::array<std::string, 4> groupings = {has_comma ? "." : ",", "", "\u00A0", "'"};
    std::string text = std::to_string(cents / 100);
    const std::string& grouping = groupings.at(random() % 4);
    for (int64_t at = std::ssize(text) - 3; at > 0; at -= 3) text.insert(at, grouping);
    text += fmt::format("{}{:02}", has_comma ? ',' : '.', cents % 100);
    constexpr std::array kForms = {"{}", "${}", "{} \u20AC", "-{}", "(\u00A3{})", "-{} EUR"};
    const size_t form = random() % kForms.size();
    text = fmt::format(fmt::runtime(kForms.at(form)), text);
    EXPECT_EQ(as_number(text, has_comma ? kComma : kPoint),
              static_cast<double>(cents) / (form < 3 ? 100 : -100))
        << text;
  }
}

TEST(Dates, AreReadInTheUsualForms) {
  using namespace std::chrono;
  const year_month_day day = 2024y / March / 15;
  for (const char* text : {"2024-03-15", "2024/3/15", "15.03.2024", "15.03.24", "15/03/2024",
                           "3/15/24", "15-Mar-24", "15 March 2024", "Mar 15, 2024", "20240315",
                           "Friday, March 15th, 2024", "45366", "2024年3月15日"}) {
    EXPECT_EQ(as_moment(text, {}), Moment{day}) << text;
  }
  for (const char* text : {"2024-03-15T14:30:00Z", "2024-03-15 14:30:00.123+02:00", "1710513000",
                           "3/15/2024 2:30 PM", "Fri Mar 15 14:30:00 PDT 2024", "1710513000000",
                           "Fri, 15 Mar 2024 14:30:00 +0000", "45366.604166667"}) {
    EXPECT_EQ(as_moment(text, {}), (Moment{day, 14h + 30min})) << text;
  }
  EXPECT_EQ(as_moment("12:05 am", {}), Moment{.time = 5min});
  for (const char* text : {"2023-02-29", "1.2.10", "25:00", "13/13/2024", "7", "May", "a 10:30"}) {
    EXPECT_EQ(as_moment(text, {}), std::nullopt) << text;
  }
}

TEST(Dates, ThatCanBeTwoAreNeverGuessed) {
  using namespace std::chrono;
  EXPECT_THROW(parse_moment("01/02/2024", {}), AmbiguousCell);
  EXPECT_EQ(parse_moment("01/02/2024", config::Data::DAY_FIRST), Moment{2024y / February / 1});
  EXPECT_EQ(parse_moment("01/02/2024", config::Data::MONTH_FIRST), Moment{2024y / January / 2});
  EXPECT_THAT(error_of([] { parse_moment("25/02/2024", config::Data::MONTH_FIRST); }),
              HasSubstr("since data.date_order is MONTH_FIRST"));
  EXPECT_EQ(parse_moment("NaT", {}), std::nullopt);
}

TEST(Dates, GiveTheirPlaceInTimeTheYearTheWeekAndTheDay) {
  using namespace std::chrono;
  const double years = (8840 + 0.25) / 365.2425;
  const double season = 2 * M_PI * years;
  EXPECT_THAT(numbers_of({2024y / March / 15, 6h}),
              testing::Pointwise(testing::DoubleNear(1e-9),
                                 std::vector<double>{years, std::sin(season), std::cos(season),
                                                     15 / 31.0, 0, 0, 0, 0, 0, 1, 0, 1, 0}));
}

TEST(Lists, AreReadAsJsonPythonAndNumpyPrintThem) {
  for (const char* text : {"[3, 1.5]", "[3,1.5]", "[ 3  1.5 ]", "['3', \"1.5\"]", "[3\n 1.5]"}) {
    EXPECT_EQ(as_list(text), (Cell{"3", "1.5"})) << text;
  }
  EXPECT_EQ(as_list(R"(['a, b', "it's", 'x\'y', None, True])"),
            (Cell{"a, b", "it's", "x'y", "", "true"}));
  EXPECT_EQ(as_list(R"(["caf\u00e9"])"), Cell{"caf\u00E9"});
  EXPECT_EQ(as_list("[]"), Cell());
  for (const char* text : {"[deleted]", "[1] and [2]", "['a'b]", "['a]", "[1,,2]", "[", "3, 1"}) {
    EXPECT_EQ(as_list(text), std::nullopt) << text;
  }
}

}  // namespace lockstep::data
