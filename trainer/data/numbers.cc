#include "trainer/data/numbers.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "trainer/data/formats/column_names.h"

namespace lockstep::data {
namespace {

/// Of a number that is not plain.
constexpr size_t kLongest = 64;

/// Those that mean the same in every notation.
constexpr std::string_view kGroupingMarks = "' \u00A0\u2009\u202F\u2019";

/// Digits with one decimal mark, and perhaps with groups.
class Digits {
 public:
  Digits(char decimal_mark, char grouping_mark)
      : decimal_mark_(decimal_mark),
        // In India, all groups but the last have two digits.
        pattern_(fmt::format(R"((\d*|[1-9]\d?\d?({1}\d\d\d)+|[1-9]\d?({1}\d\d)+{1}\d\d\d))"
                             R"(([{0}]\d*)?([eE][-+]?\d+)?)",
                             decimal_mark, fmt::format("[{}{}]", grouping_mark, kGroupingMarks))) {}

  std::optional<double> read(std::string_view text) const {
    if (!RE2::FullMatch({text.data(), text.size()}, pattern_)) return {};
    std::string plain;
    for (const char c : text) {
      if (c == decimal_mark_) plain += '.';
      if ((c >= '0' && c <= '9') || c == 'e' || c == 'E' || c == '-') plain += c;
    }
    return parse_decimal(plain);
  }

 private:
  char decimal_mark_;
  RE2 pattern_;
};

/// What a cell is worth under each notation.
struct Readings {
  std::optional<double> with_point;
  std::optional<double> with_comma;
  /// Whether its currency or per cent sign speaks for the first.
  bool suggests_point = false;
};

Readings read_formatted(std::string_view text) {
  static const RE2 parts([] {
    const std::string space = R"([ \x{A0}\x{202F}]*)";
    const std::string sign = R"([-+\x{2212}\x{2013}]?)";
    const std::string currency =
        R"([A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|HUF|)"
        R"(RON|RUB|UAH|TRY|ILS|AED|SAR|EGP|NGN|KES|ZAR|BRL|MXN|ARS|CLP|COP|HKD|SGD|TWD|KRW|THB|MYR|)"
        R"(IDR|PHP|VND|PKR|kr\.?|Rs\.?|Rp\.?|RM|R |zł|Kč|Ft|lei|руб\.?|грн|円|元|원)";
    return fmt::format(R"({0}({1}\(?{1})({2}|){0}(\(?{1}){0}([.,]?\d(?:[-+\d.,eE{3}]*\d)?))"
                       R"((?:[.,]-)?(\)?){0}(%|{2}|)(\)|-?){0})",
                       space, sign, currency, kGroupingMarks);
  }());
  static const Digits with_point('.', ',');
  static const Digits with_comma(',', '.');

  std::array<std::string, 7> groups;
  auto& [before, currency, between, digits, after, unit, last] = groups;
  // Without groups it is many times faster to find that text is no number.
  if (text.size() > kLongest || !RE2::FullMatch({text.data(), text.size()}, parts) ||
      !RE2::FullMatch({text.data(), text.size()}, parts, &before, &currency, &between, &digits,
                      &after, &unit, &last)) {
    return {};
  }
  const std::string signs = before + between + after + last;
  const bool is_negative = signs == "()" || signs == "-" || signs == "−" || signs == "–";
  if (!is_negative && !signs.empty() && signs != "+") return {};

  Readings readings{with_point.read(digits), with_comma.read(digits)};
  for (std::optional<double>* value : {&readings.with_point, &readings.with_comma}) {
    if (*value) **value /= (is_negative ? -1 : 1) * (unit == "%" ? 100 : 1);
  }
  constexpr std::array kPointCurrencies = {"$", "US$", "£", "¥", "₹"};
  readings.suggests_point = std::ranges::count(kPointCurrencies, currency) > 0 ||
                            (unit == "%" && digits.find(',') == std::string::npos);
  return readings;
}

/// Of any size.
std::optional<double> read(std::string_view text, Notation notation) {
  // Nearly all numbers are plain, and need no pattern.
  if (notation != Notation::kComma) {
    if (const auto value = parse_decimal(text)) return value;
  } else if (text.find('.') == std::string_view::npos) {
    std::string respelt(text);
    std::ranges::replace(respelt, ',', '.');
    if (const auto value = parse_decimal(respelt)) return value;
  }
  // A keyboard for Chinese or Japanese types digits and signs of full width.
  if (text.size() <= kLongest && text.find("\xEF\xBC") != std::string_view::npos) {
    const std::string narrow = fold_case(text).value_or("");
    return narrow == text ? std::nullopt : read(narrow, notation);
  }
  if (text.find_first_of("0123456789") == std::string_view::npos) {
    // Accounts show no money as a dash beside the currency.
    static const RE2 nothing(R"(\p{Sc} *-|- *\p{Sc})");
    if (RE2::FullMatch({text.data(), text.size()}, nothing)) return 0;
    const std::string word = text.size() <= 5 ? ascii_lower(text) : "";
    return word == "true" || word == "false" ? std::optional<double>(word == "true") : std::nullopt;
  }
  const auto [with_point, with_comma, suggests_point] = read_formatted(text);
  if (notation == Notation::kComma) return with_comma;
  const bool is_ambiguous = with_comma && with_comma != with_point && !suggests_point;
  return notation == Notation::kUnsettled && is_ambiguous ? std::nullopt : with_point;
}

/// Takes a quoted string off `rest`.
std::optional<std::string> take_string(std::string_view& rest) {
  std::string value;
  for (size_t i = 1; i < rest.size(); ++i) {
    if (rest[i] == rest[0]) {
      // JSON has escapes for all of Unicode.
      const auto json = nlohmann::json::parse(rest.substr(0, i + 1), nullptr, false);
      rest.remove_prefix(i + 1);
      return json.is_string() ? json.get<std::string>() : value;
    }
    value += rest[i];
    if (rest[i] != '\\' || i + 1 == rest.size()) continue;
    if (const size_t escape = std::string_view("ntr\\'\"/").find(rest[i + 1]);
        escape != std::string_view::npos) {
      value.back() = "\n\t\r\\'\"/"[escape];
      ++i;
    }
  }
  return {};
}

std::optional<std::string> take_bare_value(std::string_view& rest) {
  const std::string_view word = rest.substr(0, rest.find_first_of(", \n"));
  rest.remove_prefix(word.size());
  if (parse_decimal(word)) return std::string(word);
  std::string lower = ascii_lower(word);
  if (lower == "true" || lower == "false") return lower;
  if (lower == "none" || lower == "null" || lower == "nan") return "";
  return {};
}

}  // namespace

Notation notation_of(const config::Data& settings) {
  if (!settings.has_decimal_comma()) return Notation::kUnsettled;
  return settings.decimal_comma() ? Notation::kComma : Notation::kPoint;
}

bool is_missing(std::string_view text) {
  static constexpr auto kMissing = std::to_array<std::string_view>(
      {"na",   "n/a",     "n.a.",    "<na>",    "nan",   "-nan",  "nat",    "null",  "(null)",
       "none", "missing", "\\n",     "?",       ".",     "-",     "--",     "–",     "—",
       "#n/a", "#nv",     "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"});
  text = trim(text);
  return text.empty() || (text.size() <= 7 && std::ranges::count(kMissing, ascii_lower(text)) != 0);
}

std::optional<double> as_number(std::string_view text, Notation notation) {
  const std::optional<double> value = read(trim(text), notation);
  return value && std::abs(*value) <= std::numeric_limits<float>::max() ? value : std::nullopt;
}

std::optional<double> parse_number(std::string_view text, Notation notation) {
  if (text.empty()) return std::nullopt;
  if (const auto value = as_number(text, notation)) return value;
  if (is_missing(text)) return std::nullopt;
  text = trim(text);
  if (read(text, notation)) throw InputError("{} is too large for a 32-bit number", quote(text));

  const Readings other = read_formatted(text);
  if (!other.with_point && !other.with_comma) throw InputError("{} is not a number", quote(text));
  if (notation != Notation::kUnsettled) {
    throw InputError("{} is not a number, since data.decimal_comma is {}", quote(text),
                     notation == Notation::kComma);
  }
  if (!other.with_point) {
    throw AmbiguousCell(
        "{} is a number only if commas are decimal; set data.decimal_comma to say "
        "whether they are",
        quote(text));
  }
  throw AmbiguousCell(
      "{} is {} if data.decimal_comma is true, and {} if it is false, so that commas group "
      "thousands; set it",
      quote(text), other.with_comma.value_or(0), *other.with_point);
}

std::vector<std::string_view> split_numbers(std::string_view list, Notation notation) {
  constexpr std::string_view kBlank = " \t\n[]";
  const std::string_view separators = notation == Notation::kComma ? ";|" : ";|,";
  std::vector<std::string_view> items;
  for (size_t at = 0, end = 0; end != std::string_view::npos; at = end + 1) {
    end = list.find_first_of(separators, at);
    const std::string_view field = list.substr(at, end - at);
    size_t word = field.find_first_not_of(kBlank);
    if (word == std::string_view::npos && field.size() < list.size()) items.emplace_back();
    while (word != std::string_view::npos) {
      const size_t after = field.find_first_of(kBlank, word);
      items.push_back(field.substr(word, after - word));
      word = field.find_first_not_of(kBlank, after);
    }
  }
  return items;
}

std::optional<Cell> as_list(std::string_view text) {
  if (!text.starts_with('[') || !text.ends_with(']')) return {};
  Cell values;
  for (std::string_view rest = trim(text.substr(1, text.size() - 2)); !rest.empty();) {
    std::optional<std::string> value =
        rest[0] == '\'' || rest[0] == '"' ? take_string(rest) : take_bare_value(rest);
    if (!value || rest.find_first_not_of(", \n") == 0) return {};
    values.push_back(*std::move(value));
    rest = trim(rest);
    if (rest.starts_with(',')) rest = trim(rest.substr(1));
  }
  return values;
}

}  // namespace lockstep::data
