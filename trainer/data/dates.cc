#include "trainer/data/dates.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/text.h"
#include "trainer/data/numbers.h"

namespace lockstep::data {
namespace {

namespace chrono = std::chrono;
using config::Data;
using Date = chrono::year_month_day;

std::optional<Date> make_date(int year, int month, int day) {
  const Date date = chrono::year(year) / month / day;
  return date.ok() ? std::optional(date) : std::nullopt;
}

int full_year(int year) { return year >= 100 ? year : year + (year < 69 ? 2000 : 1900); }

std::optional<Moment> moment_of_number(double number) {
  constexpr double kSpreadsheetDaysTo1970 = 25'569;
  if (number >= 1.8e7 && number < 2.2e7) {
    const int digits = static_cast<int>(number);
    const auto date = make_date(digits / 10'000, digits / 100 % 100, digits % 100);
    return date ? std::optional(Moment{date}) : std::nullopt;
  }
  double seconds = number;
  if (number >= 1e4 && number < 1e5) {
    seconds = (number - kSpreadsheetDaysTo1970) * 86'400;
  } else if (number >= 1e11 && number < 1e13) {
    seconds = number / 1000;
  } else if (number < 1e8 || number >= 1e10) {
    return {};
  }
  const chrono::sys_seconds instant{chrono::seconds(std::llround(seconds))};
  const chrono::sys_days day = chrono::floor<chrono::days>(instant);
  return Moment{day, instant - day};
}

/// Takes the time out of `text`, which is in lower case. Empty if there is none that a clock shows.
std::optional<chrono::seconds> take_time(std::string& text) {
  static const RE2 pattern(
      R"((?:^|t|,? +(?:at )?)(\d\d?):([0-5]\d)(?::([0-6]\d)(?:[.,]\d+)?)?(?:[ \x{202F}]?([ap])\.?m\.?)?)"
      R"((?: ?(?:z|utc|gmt|[a-z]{1,3}t)\b)?(?: ?[-+]\d\d(?::?\d\d)?)?)");
  int hour = 0;
  int minute = 0;
  std::string second;
  std::string half;
  if (!RE2::PartialMatch(text, pattern, &hour, &minute, &second, &half) ||
      hour > (half.empty() ? 24 : 12)) {
    return {};
  }
  RE2::Replace(&text, pattern, "");
  if (!half.empty()) hour = hour % 12 + (half == "p" ? 12 : 0);
  return chrono::seconds(3600 * hour + 60 * minute + parse_integer(second).value_or(0));
}

/// From 1, or 0 unless `word` is an English month's name or three or more of its first letters.
int month_named(const std::string& word) {
  constexpr std::array<std::string_view, 12> kMonths = {
      "january", "february", "march",     "april",   "may",      "june",
      "july",    "august",   "september", "october", "november", "december"};
  const auto* const month =
      std::ranges::find_if(kMonths, [&](std::string_view name) { return name.starts_with(word); });
  return month == kMonths.end() ? 0 : static_cast<int>(month - kMonths.begin()) + 1;
}

std::optional<Date> read_date(std::string& text, DateOrder order) {
  static const RE2 weekday(R"(^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)");
  static const RE2 year_first(R"((\d{4})(?:[-/.]|年)(\d\d?)(?:[-/.]|月)(\d\d?)日?)");
  static const RE2 year_and_month(R"((\d{4})[-/](\d\d))");
  static const RE2 dotted(R"((\d\d?)\. ?(\d\d?)\. ?(\d{4})|(\d\d)\.(\d\d)\.(\d\d))");
  static const RE2 year_last(R"((\d\d?)[-/](\d\d?)[-/](\d{4}|\d\d))");
  static const RE2 day_and_name(
      R"((\d\d?)(?:st|nd|rd|th|\.)?[- /]?([a-z]{3,9})[- /,.]*(\d{4}|\d\d))");
  static const RE2 name_and_day(R"(([a-z]{3,9})\.? +(\d\d?)(?:st|nd|rd|th)?,? (\d{4}))");
  static const RE2 name_and_year(R"(([a-z]{3,9})\.?[- ](\d{4}))");

  RE2::Replace(&text, weekday, "");
  int year = 0;
  int month = 0;
  int day = 1;
  std::string name;
  if (RE2::FullMatch(text, year_first, &year, &month, &day) ||
      RE2::FullMatch(text, year_and_month, &year, &month)) {
    return make_date(year, month, day);
  }
  if (RE2::FullMatch(text, day_and_name, &day, &name, &year) ||
      RE2::FullMatch(text, name_and_day, &name, &day, &year) ||
      RE2::FullMatch(text, name_and_year, &name, &year)) {
    return make_date(full_year(year), month_named(name), day);
  }
  if (RE2::FullMatch(text, dotted)) {
    std::erase(text, ' ');
    std::ranges::replace(text, '.', '/');
    order = order.value_or(Data::DAY_FIRST);
  }
  if (!RE2::FullMatch(text, year_last, &day, &month, &year)) return {};
  if (!order && day != month && std::max(day, month) <= 12) return {};
  if (order ? order == Data::MONTH_FIRST : month > 12) std::swap(day, month);
  return make_date(full_year(year), month, day);
}

}  // namespace

DateOrder date_order_of(const Data& settings) {
  return settings.has_date_order() ? DateOrder(settings.date_order()) : std::nullopt;
}

std::optional<Moment> as_moment(std::string_view text, DateOrder order) {
  constexpr size_t kLongest = 64;
  text = trim(text);
  if (text.size() > kLongest) return {};
  if (const std::optional<double> number = parse_decimal(text)) return moment_of_number(*number);

  std::string rest = ascii_lower(text);
  const std::optional<chrono::seconds> time =
      rest.find(':') == std::string::npos ? std::nullopt : take_time(rest);
  if (time && rest.empty()) return Moment{.time = *time};
  const std::optional<Date> date = read_date(rest, order);
  if (!date) return {};
  return Moment{date, time.value_or(chrono::seconds())};
}

std::optional<Moment> parse_moment(std::string_view text, DateOrder order) {
  if (const auto moment = as_moment(text, order)) return moment;
  if (is_missing(text)) return {};
  if (!as_moment(text, Data::DAY_FIRST) && !as_moment(text, Data::MONTH_FIRST)) {
    throw InputError("{} is not a date or a time, such as 2024-01-31 09:30", quote(text));
  }
  if (order) {
    throw InputError("{} is not a date, since data.date_order is {}", quote(text),
                     Data::DateOrder_Name(*order));
  }
  throw AmbiguousCell(
      "{} can be read as two dates; set data.date_order to DAY_FIRST or MONTH_FIRST", quote(text));
}

std::array<double, kNumbersOfMoment> numbers_of(const Moment& moment) {
  std::array<double, kNumbersOfMoment> numbers = {};
  const auto put_on_circle = [&](double turns, size_t at) {
    numbers[at] = std::sin(2 * std::numbers::pi * turns);
    numbers[at + 1] = std::cos(2 * std::numbers::pi * turns);
  };
  if (moment.date) {
    const chrono::sys_days day = *moment.date;
    const chrono::duration<double, chrono::years::period> years =
        day - chrono::sys_days(chrono::year(2000) / 1 / 1) + moment.time;
    numbers[0] = years.count();
    put_on_circle(years.count(), 1);
    numbers[3] = static_cast<unsigned>(moment.date->day()) / 31.0;
    numbers[4 + chrono::weekday(day).c_encoding()] = 1;
  }
  put_on_circle(chrono::duration<double, chrono::days::period>(moment.time).count(), 11);
  return numbers;
}

}  // namespace lockstep::data
