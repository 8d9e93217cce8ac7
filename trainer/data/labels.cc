#include "trainer/data/labels.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "config/task.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/numbers.h"

namespace lockstep::data {
namespace {

/// As "no_click" does "click".
bool negates(const std::string& label, const std::string& other) {
  std::string prefix = ascii_lower(label);
  if (!prefix.ends_with(ascii_lower(other))) return false;
  prefix.resize(prefix.size() - other.size());
  prefix.resize(prefix.find_last_not_of(" _-") + 1);
  constexpr std::array kNegations = {"no", "non", "not", "un"};
  return std::ranges::count(kNegations, prefix) != 0;
}

using checkpoint::DataSummary;

/// An output layer that starts at the labels' mean and spread has a learning rate to match.
bool starts_in_label_units(const config::Linear& output, double deviation) {
  // The range that suits n inputs is the deviation over the root of n.
  constexpr double kLeastShare = 0.01;
  constexpr double kMostShare = 10;
  const double share = output.init_range() / deviation;
  return output.has_init_bias() && share >= kLeastShare && share <= kMostShare;
}

}  // namespace

std::string label_key(std::string_view label) {
  std::string key = fold_name(label);
  if (key.size() > 1 && key.ends_with('.') && !key.ends_with("..")) key.pop_back();
  if (key == "true" || key == "false") return key == "true" ? "1" : "0";
  const size_t point = key.find_first_not_of("+-0123456789");
  const bool has_fraction = point != std::string::npos && key[point] == '.';
  if (!parse_decimal(key) || (point != std::string::npos && !has_fraction)) return key;
  // By its digits, since ids may be too long for a double. 007 is a code, and 1.10 no 1.1.
  if (has_fraction && key.find_first_not_of('0', point + 1) == std::string::npos) key.resize(point);
  return key.starts_with('+') ? key.substr(1) : key;
}

bool is_missing_label(std::string_view label) {
  static constexpr auto kClasses =
      std::to_array<std::string_view>({"none", "NONE", "missing", "Missing", "MISSING", "nat",
                                       "Nat", "NAT", "na", "Na", ".", "-", "--", "–", "—"});
  return is_missing(label) && std::ranges::count(kClasses, label) == 0;
}

std::string class_of(std::string_view label, const config::Data& settings) {
  return settings.exact_labels() ? std::string(label) : label_key(label);
}

void check_is_class(std::string_view label, const config::Data& settings) {
  if (settings.exact_labels() || !is_missing_label(label)) return;
  throw InputError("is missing: {}; if that is a class, set data.exact_labels", quote(label));
}

void check_label_set(std::span<const std::string> labels, const config::Data& settings) {
  for (const std::string& label : labels) check_is_class(label, settings);
  const auto is_flag = [](const std::string& label) {
    const std::string key = label_key(label);
    return key == "0" || key == "1";
  };
  const bool repeats = labels.size() > 2 || (labels.size() == 2 && labels[0] == labels[1]);
  if (repeats && std::ranges::all_of(labels, is_flag)) {
    throw InputError(
        "has a 0 or a 1 for each label; list only the names or numbers of those that apply");
  }
}

void check_tags(std::span<const std::string> tags, int64_t words, const config::Data& settings) {
  if (tags.empty()) throw InputError("is empty");
  if (std::ssize(tags) == words) return;
  if (words == 0) {
    throw InputError("has {}, and {} has no word", counted(std::ssize(tags), "tag"),
                     quote(columns_of(settings.feature(0))[0]));
  }
  const bool is_implied = !settings.has_tagging() && settings.format() != config::Data::CONLL;
  throw InputError("has {} for {}{}", counted(std::ssize(tags), "tag"), counted(words, "word"),
                   is_implied ? ". A model that never pools tags each word; to label whole rows, "
                                "add a sequence_pool layer"
                              : "");
}

std::optional<std::vector<std::string>> as_label_list(std::string_view text) {
  if (text == "set()" || text == "()") return std::vector<std::string>();
  const bool is_tuple =
      text.starts_with('(') && text.ends_with(')') && text.find(',') != std::string_view::npos;
  if (!is_tuple && !(text.starts_with('{') && text.ends_with('}'))) return as_list(text);
  return as_list(fmt::format("[{}]", text.substr(1, text.size() - 2)));
}

std::optional<std::string> fault_of_unsplit(
    const std::string& label, const config::Data& settings,
    const std::function<bool(const std::string&)>& is_label) {
  if (settings.exact_labels()) return std::nullopt;
  // Between separators, a label may well have several words.
  for (const char mark : std::string_view(settings.has_label_separator() ? ",;|" : ",;| ")) {
    const std::vector<std::string> parts = split_list(label, mark);
    if (parts.size() < 2 || !std::ranges::all_of(parts, is_label)) continue;
    return fmt::format("has {}, whose parts are labels too. Set data.label_separator to \"{}\"",
                       quote(label), mark);
  }
  return std::nullopt;
}

std::vector<int32_t> match_labels(const google::protobuf::RepeatedPtrField<std::string>& labels,
                                  const google::protobuf::RepeatedPtrField<std::string>& others,
                                  const config::Data& settings) {
  std::map<std::string, int32_t> places;
  for (int32_t i = 0; const std::string& other : others)
    places.emplace(class_of(other, settings), i++);
  std::vector<int32_t> matches;
  for (const std::string& label : labels) {
    const auto found = places.find(class_of(label, settings));
    matches.push_back(found == places.end() ? -1 : found->second);
  }
  return matches;
}

void LabelCounts::add(std::string_view label, double weight) {
  constexpr size_t kMostLabels = 1'000'000;
  if (const auto known = spellings_.find(label); known != spellings_.end()) {
    ++known->second.rows;
    known->second.weight += weight;
    return;
  }
  std::string key = class_of(label, config_.job.data());
  if (config::task_of(config_.job) == config::Task::kBinary && labels_.size() == 2 &&
      !labels_.contains(key)) {
    throw InputError(
        "{} is a third label, after {} and {}; BINARY_CROSS_ENTROPY takes two, and CROSS_ENTROPY "
        "any number",
        quote(label), quote(labels_.begin()->second), quote(labels_.rbegin()->second));
  }
  if (spellings_.size() == kMostLabels) throw InputError("more than {} labels", kMostLabels);
  spellings_.emplace(label, Count{1, weight});
  labels_.emplace(std::move(key), label);
}

std::vector<std::string> LabelCounts::arrange(std::vector<std::string>& warnings) const {
  std::map<std::string, std::string> usual;
  std::string twins;
  for (const auto& [spelling, count] : spellings_) {
    const auto [entry, is_new] = usual.emplace(class_of(spelling, config_.job.data()), spelling);
    if (is_new) continue;
    if (twins.empty()) twins = fmt::format("{} and {}", quote(entry->second), quote(spelling));
    if (count.rows > spellings_.at(entry->second).rows) entry->second = spelling;
  }
  if (!twins.empty()) {
    warnings.push_back(fmt::format(
        "spellings such as {} count as one label; data.exact_labels keeps them apart", twins));
  }
  std::vector<std::string> labels;
  for (const auto& [key, spelling] : usual) labels.push_back(spelling);
  std::ranges::sort(labels);
  if (config::task_of(config_.job) != config::Task::kBinary) return labels;

  const config::Data& settings = config_.job.data();
  if (labels.size() == 1) {
    throw InputError("every row of {} has the label {}, and a binary loss needs two",
                     settings.train(), quote(labels[0]));
  }
  const std::string positive = class_of(settings.positive_label(), config_.job.data());
  if (settings.has_positive_label() && !usual.contains(positive)) {
    throw config_.origins.error("data.positive_label",
                                fmt::format("the labels are {} and {}, not {}", quote(labels[0]),
                                            quote(labels[1]), quote(settings.positive_label())));
  }
  if (settings.has_positive_label() ? positive == class_of(labels[0], config_.job.data())
                                    : negates(labels[1], labels[0])) {
    std::ranges::reverse(labels);
  }
  return labels;
}

std::vector<double> LabelCounts::balance(const std::vector<std::string>& labels,
                                         double total_weight) const {
  std::map<std::string, double> weights;
  double sum = 0;
  for (const auto& [spelling, count] : spellings_) {
    if (count.weight > 0) weights[class_of(spelling, config_.job.data())] += count.weight;
    sum += count.weight;
  }
  const bool has_sets = config::task_of(config_.job) == config::Task::kMultiLabel;
  std::vector<double> factors;
  for (const std::string& label : labels) {
    const auto own = weights.find(class_of(label, config_.job.data()));
    if (own == weights.end()) {
      factors.push_back(1);
    } else if (has_sets) {
      factors.push_back(own->second < total_weight ? total_weight / own->second - 1 : 1);
    } else {
      factors.push_back(sum / static_cast<double>(weights.size()) / own->second);
    }
  }
  return factors;
}

bool look_like_amounts(const google::protobuf::RepeatedPtrField<std::string>& labels,
                       int64_t rows) {
  constexpr int64_t kFewNumbers = 20;
  int64_t numbers = 0;
  bool has_fraction = false;
  for (const std::string& label : labels) {
    const std::optional<double> value = as_number(label, Notation::kPoint);
    numbers += value ? 1 : 0;
    has_fraction |= value && *value != std::floor(*value);
  }
  // A few words may stand among amounts, as "on request" does among prices.
  return numbers > kFewNumbers && 10 * numbers > 9 * int64_t{labels.size()} &&
         (has_fraction || 2 * numbers > rows);
}

bool has_no_weights(const config::Layer& layer) {
  return layer.has_dropout() || layer.has_sequence_pool() || layer.has_flatten() ||
         layer.has_concat();
}

int output_layer(const config::Model& model) {
  int index = model.layer_size() - 1;
  while (index > 0 && has_no_weights(model.layer(index))) --index;
  return index;
}

LabelFreedom label_freedom(const config::Model& model) {
  const int index = output_layer(model);
  const config::Layer& output = model.layer(index);
  // A recurrent layer's values are bounded, and a custom one's may be.
  if (!output.has_linear() && !output.has_embedding() && !output.has_dot())
    return LabelFreedom::kNone;
  const config::Linear::Activation activation = output.linear().activation();
  if (activation == config::Linear::TANH || activation == config::Linear::SIGMOID)
    return LabelFreedom::kNone;

  // Each of these gives the output's zero a meaning, which a shift would take away.
  bool keeps_zero = activation == config::Linear::RELU || !output.linear().bias();
  for (int i = index + 1; i < model.layer_size(); ++i) {
    const config::SequencePool& pool = model.layer(i).sequence_pool();
    if (pool.pad_value() != 0) return LabelFreedom::kNone;
    keeps_zero |= pool.pooltype() == config::SequencePool::SUM ||
                  pool.pooltype() == config::SequencePool::SQRT;
  }
  return keeps_zero ? LabelFreedom::kScale : LabelFreedom::kScaleAndShift;
}

void fit_label_scale(const config::Model& model, DataSummary& summary) {
  if (!summary.has_label_scale()) return;
  DataSummary::LabelScale& labels = *summary.mutable_label_scale();
  const LabelFreedom freedom = label_freedom(model);
  const bool keeps_units =
      starts_in_label_units(model.layer(output_layer(model)).linear(), labels.scale());
  if (freedom == LabelFreedom::kScaleAndShift) {
    // A shift changes nothing for such a layer, but that a float can tell large labels apart.
    if (keeps_units) labels.set_scale(1);
  } else if (freedom == LabelFreedom::kScale && !keeps_units) {
    labels.set_scale(std::hypot(labels.shift(), labels.scale()));
    labels.clear_shift();
  } else {
    summary.clear_label_scale();
  }
}

double output_for_label(const DataSummary& summary, double label) {
  const DataSummary::LabelScale& labels = summary.label_scale();
  return summary.has_label_scale() ? (label - labels.shift()) / labels.scale() : label;
}

double label_for_output(const DataSummary& summary, double output) {
  const DataSummary::LabelScale& labels = summary.label_scale();
  return summary.has_label_scale() ? labels.shift() + labels.scale() * output : output;
}

double loss_factor(const DataSummary& summary) {
  const double scale = summary.label_scale().scale();
  return summary.has_label_scale() ? scale * scale : 1;
}

config::Layer layer_to_build(const config::Model& model, int index, const DataSummary& summary) {
  config::Layer layer = model.layer(index);
  if (!summary.has_label_scale() || index != output_layer(model) || !layer.linear().has_init_bias())
    return layer;
  // From far outside the labels, as 0 is from dates, no run would find its way to them.
  constexpr double kMostDeviations = 3;
  const double deviation = std::sqrt(summary.label_statistics().variance());
  const bool is_shifted = label_freedom(model) == LabelFreedom::kScaleAndShift;
  const double bound =
      kMostDeviations * (is_shifted ? deviation / summary.label_scale().scale() : 1);
  const double bias = output_for_label(summary, layer.linear().init_bias());
  layer.mutable_linear()->set_init_bias(std::clamp(bias, -bound, bound));
  return layer;
}

}  // namespace lockstep::data
