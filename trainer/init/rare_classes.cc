#include "trainer/init/rare_classes.h"

#include <algorithm>

namespace lockstep::init {

void weigh_rare_classes(std::vector<int64_t> rows, Proposal& proposal) {
  const int64_t imbalance = rows.size() == 2 ? 10 : 5;
  // A label of fewer rows may be a slip of the pen, which must not outweigh the data.
  constexpr int64_t kLeastRows = 3;
  config::Data& settings = *proposal.job.mutable_data();
  std::erase_if(rows, [](int64_t count) { return count < kLeastRows; });
  if (settings.has_class_weights() || rows.size() < 2) return;
  const int64_t most = std::ranges::max(rows);
  const int64_t rare =
      std::ranges::count_if(rows, [&](int64_t count) { return imbalance * count <= most; });
  if (4 * rare < std::ssize(rows)) return;

  const std::string finding =
      fmt::format("{} of the labels {} at most 1/{} of the commonest one's rows", rare,
                  rare == 1 ? "has" : "have", imbalance);
  // The score of a click or a risk is used as a probability, which weights would inflate.
  if (config::task_of(proposal.job) == config::Task::kBinary && !settings.feature(0).has_text()) {
    proposal.tell(
        "model.loss",
        "{}. Scores are left as true probabilities; data.class_weights=BALANCED would find "
        "more of its rows.",
        finding);
    return;
  }
  settings.set_class_weights(config::Data::BALANCED);
  proposal.tell("data.class_weights",
                "{}, so all classes are weighted alike. EQUAL is better for accuracy.", finding);
}

bool has_few_rows_for_classes(std::vector<int64_t> rows, double scale) {
  constexpr double kFewRows = 200;
  constexpr size_t kManyClasses = 10;
  const auto middle = rows.begin() + std::ssize(rows) / 2;
  std::ranges::nth_element(rows, middle);
  return rows.size() >= kManyClasses && static_cast<double>(*middle) * scale < kFewRows;
}

}  // namespace lockstep::init
