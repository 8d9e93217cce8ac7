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

void LabelCensus::add(std::string_view label) {
  constexpr size_t kMostLabels = 1'000'000;
  if (const auto known = spellings_.find(label); known != spellings_.end()) {
    ++known->second;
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
  spellings_.emplace(label, 1);
  labels_.emplace(std::move(key), label);
}

std::vector<std::string> LabelCensus::arrange(std::vector<std::string>& warnings) const {
  std::map<std::string, std::string> usual;
  std::string twins;
  for (const auto& [spelling, rows] : spellings_) {
    const auto [entry, is_new] = usual.emplace(class_of(spelling, config_.job.data()), spelling);
    if (is_new) continue;
    if (twins.empty()) twins = fmt::format("{} and {}", quote(entry->second), quote(spelling));
    if (rows > spellings_.at(entry->second)) entry->second = spelling;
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

}  // namespace lockstep::data
