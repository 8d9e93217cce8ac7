#include "trainer/init/columns.h"

#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>
#include <numeric>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/hash.h"
#include "base/text.h"
#include "trainer/data/numbers.h"

namespace lockstep::init {
namespace {

/// In lower case. There is at least one, which may be empty.
std::vector<std::string> words_of_name(std::string_view name) {
  std::string spaced;
  for (unsigned char before = 0; const unsigned char c : name) {
    if (std::islower(before) != 0 && std::isupper(c) != 0) spaced += ' ';
    spaced += c >= 0x80 || std::isalnum(c) != 0 ? static_cast<char>(c) : ' ';
    before = c;
  }
  std::vector<std::string> words = split_list(ascii_lower(spaced), ' ');
  if (words.empty()) words.emplace_back();
  return words;
}

bool is_among(const std::string& word, std::string_view list) {
  return std::ranges::count(split_list(list, ' '), word) != 0;
}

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

using Kind = Role::Kind;

Role left_out(std::string reason) { return {.kind = Kind::kLeftOut, .reason = std::move(reason)}; }

Role row_id() { return left_out("another value in every row, like a row's id"); }
Role date() { return left_out("dates or times, which new rows would not share"); }

/// In a sample, only the lack of any repeat tells a row's id from one among millions of users.
bool never_repeats(const Profile& column, double sample_scale) {
  const int64_t allowed = sample_scale > 1 ? 0 : column.filled / 200;
  return column.distinct + allowed >= column.filled &&
         (column.filled >= 20 || (column.filled > 3 && names_ids(column.name)));
}

/// Whole numbers that fill their range without a repeat, in any order.
bool numbers_the_rows(const Profile& column, double sample_scale) {
  const auto [least, most] = std::ranges::minmax(column.numbers);
  const double slack = column.filled >= 50 ? 1.5 : 1;
  return column.filled >= 5 && column.distinct >= column.filled &&
         most - least < slack * sample_scale * static_cast<double>(column.rows);
}

bool has_long_tail(const Profile& column) {
  std::vector<double> sizes;
  for (const double number : column.numbers) sizes.push_back(std::abs(number));
  std::ranges::sort(sizes);
  return sizes.back() > 100 && sizes.back() > 20 * sizes[sizes.size() / 2];
}

Role role_of_numbers(const Profile& column, double sample_scale, bool is_slot) {
  const auto [least, most] = std::ranges::minmax(column.numbers);
  // 20240131 or seconds since 1970, and else a spreadsheet's count of days.
  if (least > 1.9e7 ? names_time(column.name) : least > 1e4 && names_date(column.name))
    return date();
  if (column.is_whole) {
    if (numbers_the_rows(column, sample_scale)) return row_id();
    // Amounts are hardly ever as large as hashes are.
    if (is_slot || names_ids(column.name) || column.zero_padded > 0 || most > 1e15) {
      return !is_slot && never_repeats(column, sample_scale) ? row_id() : Role{Kind::kCategory};
    }
  }
  // All that varies is whether it is there.
  if (least == most) return {Kind::kCategory};
  return {has_long_tail(column) ? Kind::kLongTail : Kind::kNumber};
}

/// The first of `candidates` that a fair share of the cells hold.
std::string separator_among(std::string_view candidates, const Profile& column) {
  for (const char candidate : candidates) {
    if (column.mostly(column.separated[kListSeparators.find(candidate)], 0.2)) return {candidate};
  }
  return {};
}

Role role_of_number_lists(const Profile& column, bool is_slot) {
  const bool has_one_length =
      column.shortest_list == column.longest_list && column.mostly(column.number_lists, 0.98);
  if (has_one_length && !(column.is_whole && (is_slot || names_ids(column.name)))) {
    return {Kind::kVector};
  }
  if (!column.is_whole) return left_out("lists of fractions that vary in length");
  // No separator takes the brackets off, but the tokenizer does.
  if (column.example.starts_with('[')) return {Kind::kText};
  return {.kind = Kind::kCategory, .separator = separator_among(kListSeparators, column)};
}

Role role_of_words(const Profile& column, double sample_scale) {
  // A few phrases that recur, such as the names of countries, are categories.
  const bool is_varied = 2 * column.distinct > column.filled || column.distinct > 250;
  if (names_text(column.name) || (is_varied && column.mostly(column.phrases, 0.3))) {
    return {Kind::kText};
  }
  // The comma of 12,5% separates nothing.
  const bool has_units = column.mostly(column.decorated_numbers + std::ssize(column.numbers), 0.98);
  if (column.arrays > 0 || has_units) return {Kind::kCategory};
  if (std::string separator = separator_among(column.phrases > 0 ? "|" : "|;,", column);
      !separator.empty()) {
    return {.kind = Kind::kCategory, .separator = std::move(separator)};
  }
  if (never_repeats(column, sample_scale)) return row_id();
  Role role{Kind::kCategory};
  if (column.mostly(std::ssize(column.numbers), 0.7) && column.distinct > 20 &&
      column.example.size() < 8) {
    role.warning = fmt::format("{} is taken for categories, because not all of it is numbers.",
                               quote(column.name));
  }
  return role;
}

/// Whether rows that agree in `cause` agree in `effect`, often enough to rule out chance.
bool settles(const SampledColumn& cause, const SampledColumn& effect) {
  constexpr size_t kLeastAgreements = 8;
  std::map<data::Cell, const data::Cell*> effects;
  for (size_t row = 0; row < cause.cells.size(); ++row) {
    const auto known = effects.try_emplace(cause.cells[row], &effect.cells[row]).first;
    if (*known->second != effect.cells[row]) return false;
  }
  const size_t agreements = cause.cells.size() - effects.size();
  return agreements >= std::max(kLeastAgreements, effects.size());
}

/// Whether the numbers are the label's in another unit.
bool is_rescaled(const Profile& column, const Profile& label) {
  if (label.rows < 8 || std::ssize(column.numbers) != label.rows ||
      std::ssize(label.numbers) != label.rows) {
    return false;
  }
  const double column_mean = column.mean();
  const double label_mean = label.mean();
  double products = 0;
  for (int64_t row = 0; row < label.rows; ++row) {
    products += (column.numbers[row] - column_mean) * (label.numbers[row] - label_mean);
  }
  return std::abs(products) / static_cast<double>(label.rows) >
         0.99999 * column.deviation() * label.deviation();
}

}  // namespace

int label_likeness(std::string_view name) {
  const std::vector<std::string> words = words_of_name(name);
  const std::string& last = words.back();
  if (words.size() == 1 && is_among(last, "label labels target y")) return 3;
  constexpr std::string_view kOutcomes =
      "class outcome sentiment polarity intent click clicked spam fraud churn churned survived "
      "converted diagnosis";
  const bool is_outcome = is_among(last, kOutcomes) && (words.size() == 1 || words[0] == "is");
  if (is_outcome || is_among(last, "label target sentiment") || words[0] == "label") return 2;
  return is_among(last, "category topic rating stars score price species quality") ? 1 : 0;
}

bool is_usual_name(std::string_view cell) {
  return cell.find(' ') == std::string_view::npos && (label_likeness(cell) > 0 || names_text(cell));
}

bool names_classes(std::string_view name) {
  return is_among(words_of_name(name).back(), "label labels class category intent topic id");
}

bool names_ids(std::string_view name) {
  const std::vector<std::string> words = words_of_name(name);
  constexpr std::string_view kIdWords =
      "id ids idx uid uuid guid key code zip zipcode postcode sku userid itemid rowid";
  return is_among(words.back(), kIdWords) || words[0] == "id" || words[0] == "unnamed" ||
         (words.size() == 1 && is_among(words[0], "index row no user item history"));
}

bool names_text(std::string_view name) {
  return is_among(words_of_name(name).back(),
                  "text sentence message review comment tweet question query body description");
}

bool names_date(std::string_view name) {
  return std::ranges::count(words_of_name(name), "date") > 0;
}

bool names_time(std::string_view name) {
  return std::ranges::any_of(words_of_name(name), [](const std::string& word) {
    return is_among(word, "date time timestamp datetime ts created updated at");
  });
}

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

Role role_of(const Profile& column, double sample_scale, config::Data::Format format) {
  const bool is_slot = format == config::Data::SLOTS;
  if (column.filled == 0) return left_out("empty");
  if (column.filled == 1) return left_out("a value in only one row");
  if (column.distinct == 1 && column.filled == column.rows)
    return left_out("the same in every row");
  if (column.is_numeric() && column.arrays == 0)
    return role_of_numbers(column, sample_scale, is_slot);
  if (column.mostly(column.dates, 0.9)) return date();

  if (column.has_decorated_numbers()) {
    Role role = left_out("numbers with units or grouped digits");
    role.warning =
        fmt::format("{} has numbers with units or grouped digits; write them plainly to use it.",
                    quote(column.name));
    return role;
  }
  if (column.number_lists > 0 &&
      column.mostly(column.number_lists + std::ssize(column.numbers), 0.98)) {
    return role_of_number_lists(column, is_slot);
  }
  return is_slot ? Role{Kind::kCategory} : role_of_words(column, sample_scale);
}

void leave_out_leaks(const Sample& sample, size_t label, config::Task task,
                     std::vector<Column>& columns) {
  const SampledColumn& labels = sample.columns[label];
  std::vector<Column*> restating;
  bool has_others = false;
  for (size_t i = 0; i < columns.size(); ++i) {
    Column& column = columns[i];
    if (i == label || column.is(Role::Kind::kLeftOut)) continue;
    const bool is_telling = settles(sample.columns[i], labels);
    // A measurement with many values may just tell the classes apart well.
    if (is_telling && !column.is(Role::Kind::kText) &&
        10 * column.profile.distinct <= sample.rows()) {
      column.role.warning =
          fmt::format("{} alone gives the label away; remove it if new rows will lack it.",
                      quote(column.name()));
    }
    const bool is_twin = is_telling && settles(labels, sample.columns[i]);
    if (is_twin || sample.columns[i].cells == labels.cells ||
        (task == config::Task::kRegression &&
         is_rescaled(column.profile, columns[label].profile))) {
      restating.push_back(&column);
    } else {
      has_others = true;
    }
  }
  for (Column* column : restating) {
    if (has_others) {
      column->role = {.kind = Role::Kind::kLeftOut, .reason = "the label in other words"};
    } else {
      column->role.warning = fmt::format(
          "{} restates the label, but there is nothing else to learn from.", quote(column->name()));
    }
  }
}

}  // namespace lockstep::init
