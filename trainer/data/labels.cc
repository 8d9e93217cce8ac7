#include "trainer/data/labels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/decimal.h"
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

void warn_of_numbers(const std::vector<std::string>& labels, int64_t examples,
                     std::vector<std::string>& warnings) {
  std::map<double, std::string_view> by_value;
  bool has_fraction = false;
  for (const std::string& label : labels) {
    const double value = parse_decimal(label).value_or(NAN);
    if (!std::isfinite(value)) return;
    has_fraction |= value != std::floor(value);
    const auto [twin, is_new] = by_value.emplace(value, label);
    if (is_new || label.find('.') == std::string::npos) continue;
    warnings.push_back(
        fmt::format("{} and {} count as two labels", quote(twin->second), quote(label)));
    return;
  }
  constexpr int64_t kMostGrades = 20;
  const int64_t count = std::ssize(labels);
  if (count > kMostGrades && (has_fraction || 2 * count > examples)) {
    warnings.push_back(fmt::format(
        "the labels are {} different numbers, each taken for a class; to predict a number, set "
        "model.loss to SQUARED_ERROR",
        count));
  }
}

}  // namespace

std::string label_key(std::string_view label) {
  std::string key = fold_name(label);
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

std::vector<std::string> arrange_labels(const config::LoadedJob& config,
                                        std::vector<std::string> labels, int64_t examples,
                                        std::vector<std::string>& warnings) {
  const config::Data& settings = config.job.data();
  const bool is_binary = config::task_of(config.job) == config::Task::kBinary;
  if (is_binary && labels.size() == 1) {
    throw InputError("every row of {} has the label {}, and a binary loss needs two",
                     settings.train(), quote(labels[0]));
  }
  warn_of_numbers(labels, examples, warnings);
  if (!is_binary) return labels;

  if (settings.has_positive_label() && std::ranges::count(labels, settings.positive_label()) == 0) {
    throw config.origins.error("data.positive_label",
                               fmt::format("the labels are {} and {}, not {}", quote(labels[0]),
                                           quote(labels[1]), quote(settings.positive_label())));
  }
  if (settings.has_positive_label() ? settings.positive_label() == labels[0]
                                    : negates(labels[1], labels[0])) {
    std::ranges::reverse(labels);
  }
  return labels;
}

}  // namespace lockstep::data
