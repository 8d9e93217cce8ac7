#include "trainer/init/roles.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "trainer/init/name_hints.h"

namespace lockstep::init {
namespace {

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

}  // namespace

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

}  // namespace lockstep::init
