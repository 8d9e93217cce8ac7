#include "trainer/init/label_lists.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/init/config_text.h"

namespace lockstep::init {
namespace {

/// A column's cells as lists.
struct Items {
  std::vector<size_t> lengths;
  std::set<std::string> distinct;
  /// Of the cells that are not empty.
  int64_t lone = 0;
  int64_t several = 0;

  /// A cell that is no list is split at `mark`.
  Items(const Column& column, char mark) {
    for (const data::Cell& cell : column.cells) {
      const data::Cell items = cell.size() == 1 ? split_list(cell[0], mark) : cell;
      distinct.insert(items.begin(), items.end());
      lengths.push_back(items.size());
      lone += items.size() == 1 ? 1 : 0;
      several += items.size() > 1 ? 1 : 0;
    }
  }

  bool vary_in_length() const { return std::set(lengths.begin(), lengths.end()).size() > 1; }
};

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
  if (items.distinct.contains("O") || name_ends_in(column.name, "ner") ||
      column.name.starts_with("ner"))
    return 2;
  return name_ends_in(column.name, "tag tags label labels pos upos xpos") ? 1 : 0;
}

}  // namespace

std::optional<std::string> label_separator_of(const Column& column, bool is_sure) {
  const int64_t lists = count_lists(column);
  if (lists > (is_sure ? 0 : most_strays(column.filled))) return "";
  if (column.is_numeric() && !is_sure) return std::nullopt;
  for (const char mark : std::string_view("|;, ")) {
    const Items items(column, mark);
    if (is_sure && mark != ' ' && items.several > most_strays(column.filled) / 2)
      return std::string(1, mark);
    // Sets of labels outnumber their members. The parts of "Salem, OR" or "news|sport" do not, and
    // nor do those of a text.
    const bool recombine = std::ssize(items.distinct) < column.distinct && items.vary_in_length() &&
                           items.several > most_strays(column.filled);
    // The names of classes share words too.
    if (recombine && (mark != ' ' || is_sure)) return std::string(1, mark);
  }
  return std::nullopt;
}

std::optional<TaggedWords> find_tagged_words(const std::vector<Column>& columns,
                                             const Request& request, const config::Data& settings) {
  const bool is_conll = settings.format() == config::Data::CONLL;
  if (request.task && request.task != config::Task::kTagging) {
    if (!is_conll) return std::nullopt;
    throw InputError("{} has a tag for each word, so it takes --task tagging", settings.train());
  }
  const bool is_sure = request.task || is_conll;
  const auto is_named = [&](const Column& column) {
    return data::fold_name(column.name) == data::fold_name(request.label.value_or(""));
  };
  std::vector<std::optional<Items>> items(columns.size());
  for (size_t i = 0; i < columns.size(); ++i) {
    if (columns[i].amounts.empty()) items[i].emplace(columns[i], ' ');
    // A list of past items lines up with the list of their categories, beside the real label.
    const bool is_label =
        request.label ? is_named(columns[i]) : label_likeness(columns[i].name) >= 2;
    if (!is_sure && is_label && (!items[i] || items[i]->several <= items[i]->lone))
      return std::nullopt;
  }

  std::optional<TaggedWords> best;
  std::tuple<int, size_t, size_t> best_rank;
  for (size_t tags = 0; tags < columns.size(); ++tags) {
    const std::optional<Items>& own = items[tags];
    if (!own || (request.label && !is_named(columns[tags]))) continue;
    const int likeness = tag_likeness(columns[tags], *own);
    if (!is_sure && (!own->vary_in_length() || (likeness == 0 && !request.label))) continue;
    for (size_t words = 0; words < columns.size(); ++words) {
      const std::optional<Items>& other = items[words];
      if (words == tags || !other || !line_up(*other, *own)) continue;
      if (!is_sure && other->distinct.size() <= own->distinct.size()) continue;
      const std::tuple rank(likeness, other->distinct.size(), tags);
      if (best && rank <= best_rank) continue;
      best = {words, tags};
      best_rank = rank;
    }
  }
  if (best || !is_sure) return best;
  if (is_conll && !request.label) return TaggedWords{0, columns.size() - 1};
  throw InputError(
      "--task tagging needs a column of words, and {} with as many tags in each row; {} has none",
      request.label ? "the column " + quote(*request.label) : "another", settings.train());
}

void describe_label_lists(const TrialRead& found, Proposal& proposal) {
  std::vector<std::string> labels;
  for (const auto& [label, rows] : found.labels) labels.push_back(label);
  const bool has_tags = config::task_of(proposal.job) == config::Task::kTagging;
  proposal
      .tell("model.loss", "Task: {}, with {}. --task overrules that.",
            has_tags ? "tagging" : "multilabel",
            counted(std::ssize(labels), has_tags ? "tag" : "label"))
      .evidence = fmt::format("They are {}.", quote_some(labels));
  if (has_tags &&
      std::ranges::all_of(labels, [](const auto& tag) { return parse_integer(tag).has_value(); })) {
    proposal.warn(
        "model.loss",
        "The tags are numbers, so there is no entity_f1; that takes names such as O and B-PER.");
  }
}

void start_at_share_of_labels(const TrialRead& found, config::Job& job) {
  config::Linear& output = *job.mutable_model()->mutable_layer()->rbegin()->mutable_linear();
  if (!output.bias() || job.data().class_weights() == config::Data::BALANCED) return;
  double ones = 1;
  for (const auto& [label, rows] : found.labels) ones += static_cast<double>(rows);
  const double zeros =
      std::max(static_cast<double>(found.sound_rows * std::ssize(found.labels)) - ones, 1.0);
  output.set_init_bias(std::round(std::log(ones / zeros)));
}

}  // namespace lockstep::init
