#include "trainer/init/tagged_words.h"

#include <numeric>

#include "base/text.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/init/label_lists.h"

namespace lockstep::init {
namespace {

/// A few rows may be malformed.
bool line_up(const Items& words, const Items& tags) {
  int64_t misfits = 0;
  for (size_t row = 0; row < words.lengths.size(); ++row) {
    misfits += words.lengths[row] != tags.lengths[row] ? 1 : 0;
  }
  return tags.several > 0 && 10 * misfits <= std::ssize(words.lengths) && misfits < tags.several;
}

/// 2 for the tags of entities, and 1 for others.
int tag_likeness(const Column& column, const Items& items) {
  // "O" is a word too, but a rare one.
  const auto outside = items.counts.find("O");
  const size_t all = std::reduce(items.lengths.begin(), items.lengths.end());
  if (outside != items.counts.end() && std::cmp_greater_equal(10 * outside->second, all)) return 2;
  if (name_ends_in(column.name, "ner") || column.name.starts_with("ner")) return 2;
  return name_ends_in(column.name, "tag tags label labels pos upos xpos") ? 1 : 0;
}

bool is_named(const Column& column, const Request& request) {
  return data::fold_name(column.name) == data::fold_name(request.label.value_or(""));
}

/// A list of past items lines up with the list of their categories, beside the real label.
bool has_label_for_rows(const std::vector<Column>& columns, const Request& request) {
  return std::ranges::any_of(columns, [&](const Column& column) {
    if (request.label ? !is_named(column, request) : label_likeness(column.name) < 2) return false;
    const Items items(column, ' ');
    return !column.amounts.empty() || items.several <= items.lone;
  });
}

/// Unless it `is_sure` that the job tags, the pair has to prove that too.
std::optional<TaggedWords> best_pair(const std::vector<Column>& columns, const Request& request,
                                     bool is_sure) {
  std::map<size_t, Items> lists;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i].amounts.empty()) lists.try_emplace(i, columns[i], ' ');
  }
  std::optional<TaggedWords> best;
  std::tuple<bool, int, size_t, size_t> best_rank;
  for (const auto& [tags, own] : lists) {
    if (request.label && !is_named(columns[tags], request)) continue;
    const int likeness = tag_likeness(columns[tags], own);
    if (!is_sure && (!own.vary_in_length() || (likeness == 0 && !request.label))) continue;
    for (const auto& [words, other] : lists) {
      const bool has_more_words = other.counts.size() > own.counts.size();
      if (words == tags || !line_up(other, own) || (!is_sure && !has_more_words)) continue;
      const std::tuple rank(has_more_words, likeness, other.counts.size(), tags);
      if (best && rank <= best_rank) continue;
      best = {words, tags};
      best_rank = rank;
    }
  }
  return best;
}

}  // namespace

std::optional<TaggedWords> find_tagged_words(const std::vector<Column>& columns,
                                             const Request& request, const config::Data& settings) {
  const bool is_conll = settings.format() == config::Data::CONLL;
  if (request.task && request.task != config::Task::kTagging) {
    if (!is_conll) return std::nullopt;
    throw InputError("{} has a tag for each word, so it takes --task tagging", settings.train());
  }
  if (is_conll && settings.columns().empty() && !request.label) return TaggedWords{0, 1};
  const bool is_sure = request.task || is_conll;
  if (!is_sure && has_label_for_rows(columns, request)) return std::nullopt;
  const std::optional<TaggedWords> best = best_pair(columns, request, is_sure);
  if (best || !is_sure) return best;
  if (is_conll && !request.label) return TaggedWords{0, columns.size() - 1};
  throw InputError(
      "--task tagging needs a column of words, and {} with as many tags in each row; {} has none",
      request.label ? "the column " + quote(*request.label) : "another", settings.train());
}

}  // namespace lockstep::init
