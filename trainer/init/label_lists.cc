#include "trainer/init/label_lists.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "trainer/data/labels.h"
#include "trainer/init/config_text.h"

namespace lockstep::init {

Items::Items(const Column& column, char mark) {
  for (const data::Cell& cell : column.cells) {
    data::Cell items = cell;
    if (cell.size() == 1) {
      const std::optional<data::Cell> list = data::as_label_list(cell[0]);
      items = list ? *list : split_list(cell[0], mark);
    }
    for (const std::string& item : items) ++counts[item];
    lengths.push_back(items.size());
    lone += items.size() == 1 ? 1 : 0;
    several += items.size() > 1 ? 1 : 0;
  }
}

bool Items::vary_in_length() const {
  return std::ranges::adjacent_find(lengths, std::not_equal_to()) != lengths.end();
}

std::optional<std::string> label_separator_of(const Column& column, bool is_sure) {
  const int64_t lists = std::ranges::count_if(column.cells, [](const data::Cell& cell) {
    return cell.size() > 1 || (cell.size() == 1 && data::as_label_list(cell[0]));
  });
  if (lists > (is_sure ? 0 : most_strays(column.filled))) return "";
  if (column.is_numeric() && !is_sure) return std::nullopt;
  for (const char mark : std::string_view("|;, ")) {
    const Items items(column, mark);
    if (is_sure && mark != ' ' && items.several > most_strays(column.filled) / 2)
      return std::string(1, mark);
    // Sets of labels outnumber their members. The parts of "Salem, OR" or "news|sport" do not, and
    // nor do those of a text.
    const bool recombine = std::ssize(items.counts) < column.distinct && items.vary_in_length() &&
                           items.several > most_strays(column.filled);
    // The names of classes share words too.
    if (recombine && (mark != ' ' || is_sure)) return std::string(1, mark);
  }
  return std::nullopt;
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
