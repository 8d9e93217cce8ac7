#include "trainer/init/slots_shape.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "trainer/data/formats/table_layout.h"
#include "trainer/data/formats/words.h"
#include "trainer/data/numbers.h"

namespace lockstep::init {
namespace {

bool is_pair(const std::string& item) {
  const size_t colon = item.find(':');
  return colon != 0 && colon + 1 < item.size() && colon != std::string::npos &&
         colon == item.rfind(':');
}

std::vector<std::string> items_of_line(std::string_view line, bool has_commas) {
  if (has_commas) return split_list(line, ',');
  std::vector<std::string> items;
  while (!line.empty()) items.emplace_back(data::take_word(line));
  return items;
}

/// Slots recur, and values vary. And where only one side has words, those are the slots.
bool has_values_first(const std::set<std::string>& left, const std::set<std::string>& right) {
  const auto is_numeric = [](const std::set<std::string>& side) {
    return std::ranges::all_of(side, [](const auto& text) {
      return data::as_number(text, data::Notation::kPoint).has_value();
    });
  };
  return right.size() < left.size() && (is_numeric(left) || !is_numeric(right));
}

std::optional<SlotsShape> slots_under(data::LineReader& lines, bool has_commas) {
  std::optional<size_t> leading;
  std::set<std::string> left;
  std::set<std::string> right;
  size_t rows = 0;
  size_t fitting = 0;
  size_t pairs = 0;
  for (size_t ahead = 0;
       ahead < data::kMostOpeningLines && pairs < 100'000 && lines.peek(ahead) != nullptr;
       ++ahead) {
    if (lines.peek(ahead)->is_blank()) continue;
    ++rows;
    const std::vector<std::string> items = items_of_line(lines.peek(ahead)->text, has_commas);
    const auto first_pair = std::ranges::find_if(items, is_pair);
    const auto before = static_cast<size_t>(first_pair - items.begin());
    if (!leading) {
      if (first_pair == items.end()) return std::nullopt;
      leading = before;
    }
    if (before != leading || !std::all_of(first_pair, items.end(), is_pair)) continue;
    ++fitting;
    for (auto pair = first_pair; pair != items.end(); ++pair, ++pairs) {
      left.insert(pair->substr(0, pair->find(':')));
      right.insert(pair->substr(pair->find(':') + 1));
    }
  }
  // One pair to a line is rather a time of day, or a label such as LOC:city.
  if (!leading || 10 * fitting < 9 * rows || pairs <= fitting) return std::nullopt;
  return SlotsShape{has_commas, *leading, has_values_first(left, right)};
}

}  // namespace

std::optional<SlotsShape> guess_slots_shape(data::LineReader& lines) {
  const std::optional<SlotsShape> spaced = slots_under(lines, false);
  return spaced ? spaced : slots_under(lines, true);
}

}  // namespace lockstep::init
