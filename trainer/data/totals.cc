#include "trainer/data/totals.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "base/hash.h"

namespace lockstep::data {
namespace {

/// A sheet shows its numbers rounded, and adds them up as they are.
bool is_about(double number, double sum) {
  return number != 0 && std::abs(number - sum) <= 1e-3 * std::abs(number);
}

}  // namespace

bool names_totals(std::string_view caption) {
  static const RE2 pattern(
      R"((?i)(\PL*|.* )((sub|grand)?[- ]?(totals?|totale|totaal|totalt)|sum|summe|summa|suma|somme|)"
      R"(gesamt\pL*|ergebnis|insgesamt|razem|celkem|yhteensä|toplam|итого|всего|合计|总计|小计|合計|総計|小計|)"
      R"(합계|average|avg|mean|mittelwert|durchschnitt|moyenne|promedio)(\PL.*)?)");
  const bool is_number = caption.find_first_not_of("0123456789.-") == std::string_view::npos;
  return !is_number && RE2::FullMatch({caption.data(), caption.size()}, pattern);
}

void Totals::Sum::add(double number) {
  value += number;
  largest = std::max(largest, std::abs(number));
  ++terms;
}

bool Totals::Sum::shows_in(double number, double more) const {
  constexpr int64_t kLeastTerms = 10;
  return terms >= kLeastTerms && std::abs(number) > largest && is_about(number, value + more);
}

bool Totals::is_caption_of_totals(std::string_view caption) {
  constexpr size_t kMostRemembered = 4096;
  const uint64_t key = hash(caption);
  if (const int32_t* verdict = verdicts_.find(key)) return *verdict != 0;
  const bool verdict = names_totals(caption);
  if (verdicts_.size() < kMostRemembered) verdicts_.insert(key, verdict ? 1 : 0);
  return verdict;
}

int Totals::count_sums(const Row& row, bool is_named) const {
  int count = 0;
  for (size_t i = 0; i < std::min(row.numbers.size(), columns_.size()); ++i) {
    const auto& [first, others, section] = columns_[i];
    const double number = row.numbers[i];
    const bool is_subtotal =
        is_named ? section.terms > 1 && is_about(number, section.value) : section.shows_in(number);
    count += is_subtotal || others.shows_in(number, first) ? 1 : 0;
  }
  return count;
}

bool Totals::sums_up_others(const Row& row, const std::function<bool()>& is_last) {
  if (row.numbers.empty() && !row.is_malformed) return false;
  const bool is_named = is_caption_of_totals(row.caption);
  bool is_totals = false;
  if (const int sums = count_sums(row, is_named && !has_caption_among_data_); sums > 0) {
    is_totals = sums > 1 || is_named || is_last();
  } else if (is_named && !has_caption_among_data_) {
    // Averages, and sums over rows that we have skipped, show by their place.
    const bool follows_totals = !caption_before_.empty() && caption_before_ != row.caption;
    is_totals = row.is_malformed || follows_totals || (rows_ > 1 && is_last());
  }

  caption_before_ = is_totals ? row.caption : "";
  if (is_totals) {
    for (Column& column : columns_) column.section = {};
  } else if (!row.is_malformed) {
    has_caption_among_data_ |= is_named;
    add(row);
  }
  return is_totals;
}

bool Totals::sums_up_others(const Schema& schema, const Example& example,
                            const std::function<bool()>& is_last) {
  // A few columns show it as well as all.
  constexpr size_t kMostColumns = 8;
  const bool is_malformed = !example.row.problem.empty();
  buffer_.clear();
  if (schema.task() == config::Task::kRegression) {
    buffer_.push_back(is_malformed ? NAN : example.target);
  }
  std::copy_n(example.numbers.begin(), std::min(example.numbers.size(), kMostColumns),
              std::back_inserter(buffer_));
  return sums_up_others({example.row.caption, buffer_, is_malformed}, is_last);
}

void Totals::add(const Row& row) {
  columns_.resize(row.numbers.size());
  for (size_t i = 0; i < columns_.size(); ++i) {
    const double number = row.numbers[i];
    Column& column = columns_[i];
    if (std::isnan(number) || number == 0) continue;
    column.section.add(number);
    if (rows_ == 0) {
      column.first = number;
    } else {
      column.others.add(number);
    }
  }
  ++rows_;
}

bool Totals::came_first() const {
  return std::ranges::any_of(columns_,
                             [](const Column& one) { return one.others.shows_in(one.first); });
}

}  // namespace lockstep::data
