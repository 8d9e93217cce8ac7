#include "trainer/init/profile.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include "base/hash.h"
#include "trainer/data/numbers.h"

namespace lockstep::init {
namespace {

/// Longer text is no date or number.
constexpr size_t kLongestScalar = 48;

bool is_date(const std::string& text) {
  static const RE2 pattern([] {
    const std::string month = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?";
    const std::string time =
        R"(\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?([a-z]{1,4})? ?([-+][\d:]+)?)";
    return fmt::format(
        R"((?i)([a-z]+,? )?(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{2,4}}|\d{{4}}-[01]\d|)"
        R"(\d\d?\.?[- ]{0}[- ,]+\d{{2,4}}|{0} \d\d?(,? \d{{4}})?)([T, ]+{1}( \d{{4}})?)?|{1})",
        month, time);
  }());
  return text.size() <= kLongestScalar && RE2::FullMatch(text, pattern);
}

bool is_decorated_number(const std::string& text) {
  static const RE2 pattern(
      R"([-+(\x{2212}]?(\p{Sc} ?)?-?(\d+|\d{1,3}([,.' \x{A0}\x{202F}\x{2019}]\d{3})+)([.,]\d+)?)"
      R"(([ \x{A0}]?(%|\p{Sc})|[ \x{A0}][\pL°²³/]{1,4})?\)?)");
  return text.size() <= kLongestScalar && RE2::FullMatch(text, pattern);
}

bool is_phrase(const std::string& text) {
  // From U+0800 on, where the scripts without spaces are, a character starts with such a byte.
  const auto starts_wide_character = [](unsigned char byte) { return byte >= 0xE0; };
  return text.find_first_of(" \n") != std::string::npos ||
         text.find("\xC2\xA0") != std::string::npos ||
         std::ranges::count_if(text, starts_wide_character) >= 4;
}

void add_if_number_list(const std::vector<std::string_view>& items, bool decimal_comma,
                        Profile& profile) {
  bool is_whole = true;
  for (const std::string_view item : items) {
    const std::optional<double> number =
        data::as_number(item, decimal_comma ? data::Notation::kComma : data::Notation::kUnsettled);
    if (!number && !data::is_missing(item)) return;
    is_whole = is_whole && (!number || *number == std::floor(*number));
  }
  ++profile.number_lists;
  profile.is_whole = profile.is_whole && is_whole;
  profile.shortest_list = std::min(profile.shortest_list, items.size());
  profile.longest_list = std::max(profile.longest_list, items.size());
}

void add_single_value(const std::string& text, bool decimal_comma, Profile& profile) {
  if (const std::optional<double> number = data::as_number(
          text, decimal_comma ? data::Notation::kComma : data::Notation::kUnsettled)) {
    profile.numbers.push_back(*number);
    profile.zero_padded += text.size() > 3 && text[0] == '0' && *number >= 1 ? 1 : 0;
    profile.is_whole = profile.is_whole && *number == std::floor(*number);
    return;
  }
  if (profile.example.empty()) profile.example = text;
  profile.dates += is_date(text) ? 1 : 0;
  profile.decorated_numbers += is_decorated_number(text) ? 1 : 0;
  profile.phrases += is_phrase(text) ? 1 : 0;
  for (size_t i = 0; i < kListSeparators.size(); ++i) {
    profile.separated[i] += text.find(kListSeparators[i]) != std::string::npos ? 1 : 0;
  }
  if (const auto items = data::split_numbers(
          text, decimal_comma ? data::Notation::kComma : data::Notation::kUnsettled);
      items.size() > 1) {
    add_if_number_list(items, decimal_comma, profile);
  }
}

}  // namespace

double Profile::mean() const {
  return std::accumulate(numbers.begin(), numbers.end(), 0.0) / static_cast<double>(numbers.size());
}

double Profile::deviation() const {
  const double centre = mean();
  double squares = 0;
  for (const double number : numbers) squares += (number - centre) * (number - centre);
  return std::sqrt(squares / static_cast<double>(numbers.size()));
}

Profile profile_of(const SampledColumn& column, bool decimal_comma) {
  Profile profile{.name = column.name,
                  .rows = std::ssize(column.cells),
                  .separated = std::vector<int64_t>(kListSeparators.size())};
  std::unordered_set<uint64_t> seen;
  for (const data::Cell& cell : column.cells) {
    if (cell.empty()) continue;
    uint64_t content = 0;
    for (const std::string& value : cell) content = hash(value, content);
    seen.insert(content);
    if (std::ranges::all_of(cell, data::is_missing)) continue;
    ++profile.filled;
    if (cell.size() == 1) {
      add_single_value(cell[0], decimal_comma, profile);
      continue;
    }
    ++profile.arrays;
    profile.phrases += std::ranges::all_of(cell, is_phrase) ? 1 : 0;
    add_if_number_list({cell.begin(), cell.end()}, decimal_comma, profile);
  }
  profile.distinct = std::ssize(seen);
  return profile;
}

bool has_decimal_commas(const Sample& sample, bool has_semicolons) {
  int64_t with_comma = 0;
  int64_t with_point = 0;
  for (const SampledColumn& column : sample.columns) {
    int64_t commas = 0;
    int64_t others = 0;
    for (const data::Cell& cell : column.cells) {
      if (cell.size() != 1 || data::is_missing(cell[0])) continue;
      const bool reads_point = data::as_number(cell[0], data::Notation::kPoint).has_value();
      const bool reads_comma = data::as_number(cell[0], data::Notation::kComma).has_value();
      const bool may_be_grouped =
          cell[0].size() - cell[0].find(',') == 4 && !cell[0].starts_with('0');
      with_point += reads_point && !reads_comma ? 1 : 0;
      commas += reads_comma && !reads_point && (has_semicolons || !may_be_grouped) ? 1 : 0;
      others += !reads_comma && !reads_point && !is_decorated_number(cell[0]) ? 1 : 0;
    }
    // Otherwise they are lists of two, among longer ones.
    if (commas > 10 * others) with_comma += commas;
  }
  return with_comma > with_point;
}

}  // namespace lockstep::init
