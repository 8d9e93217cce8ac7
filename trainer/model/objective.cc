#include "trainer/model/objective.h"

#include <algorithm>
#include <cmath>

#include "trainer/ops/elementwise.h"
#include "trainer/ops/loss.h"
#include "trainer/ops/shape.h"

namespace lockstep::job {

using config::Task;

Precision precision_of(const config::Train& settings) {
  if (settings.precision() == config::Train::BF16) return Precision::kBf16;
  return settings.precision() == config::Train::TF32 ? Precision::kTf32 : Precision::kF32;
}

int64_t class_count(Task task, const data::Summary& summary) {
  return task == Task::kNextToken ? data::id_count(summary.vocabulary(0)) : summary.label_size();
}

int64_t output_width(Task task, const data::Summary& summary) {
  return task == Task::kBinary || task == Task::kRegression ? 1 : class_count(task, summary);
}

Tensor losses_of(Task task, const Tensor& output, const Tensor& labels, const Tensor& weights) {
  Tensor losses;
  if (task == Task::kBinary || task == Task::kMultiLabel) {
    losses = binary_cross_entropy(output, labels);
  } else {
    losses =
        task == Task::kRegression ? squared_error(output, labels) : cross_entropy(output, labels);
  }
  if (weights.defined()) losses = multiply(losses, weights);
  return task == Task::kMultiLabel ? sum_columns(losses) : losses;
}

double loss_of_unknown_label(const data::Summary& summary) {
  return std::log1p(static_cast<double>(summary.examples()));
}

double added_loss_of_unknown_word(const data::Summary& summary) {
  // Without a count: the training rows cannot have had more words than tokens.
  const int64_t sharers = summary.unknown_words() > 0 ? summary.unknown_words() : summary.tokens();
  return std::log(static_cast<double>(std::max<int64_t>(sharers, 1)));
}

}  // namespace lockstep::job
