#include "trainer/infer/metric_sums.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/bytes.h"
#include "base/text.h"
#include "trainer/data/labels.h"
#include "trainer/infer/predictor.h"
#include "trainer/model/objective.h"
#include "trainer/ops/loss.h"

namespace lockstep::job {
namespace {

using config::Task;

template <class T>
void concatenate_over_ranks(Group& group, std::vector<T>& values) {
  values = load_all<T>(join(group.exchange(bytes_of(values)), ""));
}

/// The share of all pairs in which the positive scores higher, with a tie as half. Each of the
/// `unknown` rows, which have neither label, loses a pair with every other row. Sorts both.
double area_under_curve(std::vector<float>& negatives, std::vector<float>& positives,
                        int64_t unknown) {
  std::ranges::sort(negatives);
  std::ranges::sort(positives);
  __uint128_t half_points = 0;
  size_t below = 0;
  size_t not_above = 0;
  for (const float score : positives) {
    while (below < negatives.size() && negatives[below] < score) ++below;
    while (not_above < negatives.size() && negatives[not_above] <= score) ++not_above;
    half_points += below + not_above;
  }
  const auto negative_count = static_cast<double>(negatives.size());
  const auto positive_count = static_cast<double>(positives.size());
  const double lost_pairs = static_cast<double>(unknown) * (negative_count + positive_count);
  return static_cast<double>(half_points) / 2 / (negative_count * positive_count + lost_pairs);
}

/// The example that a row of the batch's labels belongs to.
int64_t example_of_row(const data::Batch& batch, int64_t row) {
  const std::vector<int32_t>& starts = batch.sentence_starts;
  return starts.empty() ? row : std::ranges::upper_bound(starts, row) - starts.begin() - 1;
}

}  // namespace

MetricSums::MetricSums(Task task, const data::Summary& summary, Scoring scoring)
    : task_(task),
      scoring_(std::move(scoring)),
      classes_(class_count(task, summary)),
      loss_factor_(data::loss_factor(summary)),
      loss_of_unknown_(task == Task::kNextToken ? added_loss_of_unknown_word(summary)
                                                : loss_of_unknown_label(summary)) {
  if (task == Task::kTagging) tags_ = data::entity_tags(summary.label());
}

std::optional<int64_t> MetricSums::add(const Tensor& output, const data::Batch& batch,
                                       const std::vector<bool>& left_out) {
  std::vector<float> losses = evaluation_losses(task_, output, batch.labels);
  for (size_t i = 0; i < left_out.size(); ++i) losses[i] = left_out[i] ? 0 : losses[i];
  const auto odd = std::ranges::find_if(losses, [](float loss) { return !std::isfinite(loss); });
  const int64_t examples = batch.examples() - std::count(left_out.begin(), left_out.end(), true);
  batches_.push_back({.loss = std::accumulate(losses.begin(), losses.end(), 0.0),
                      .terms = examples,
                      .examples = examples});
  if (odd != losses.end()) {
    return batches_.back().first_not_finite = example_of_row(batch, odd - losses.begin());
  }
  switch (task_) {
    case Task::kBinary: add_binary(output, batch.labels); break;
    case Task::kMultiLabel: add_label_sets(output, batch); break;
    case Task::kTagging: add_sentences(output, batch); break;
    case Task::kClasses:
    case Task::kNextToken: add_choices(output, batch, left_out); break;
    case Task::kRegression: break;
  }
  if (!config::has_label_lists(task_))
    batches_.back().unknown_examples = batches_.back().unknown_labels;
  return std::nullopt;
}

void MetricSums::add_binary(const Tensor& output, const Tensor& labels) {
  const std::vector<float> logits = output.to_vector<float>();
  for (size_t i = 0; const float label : labels.to_vector<float>()) {
    const float logit = logits[i++];
    tally(logit > 0 ? 1 : 0,
          label < 0 ? std::bit_cast<int32_t>(label) : static_cast<int32_t>(label));
    if (label >= 0) (label > 0 ? positives_ : negatives_).push_back(logit);
  }
}

void MetricSums::add_choices(const Tensor& output, const data::Batch& batch,
                             const std::vector<bool>& left_out) {
  const std::vector<int32_t> predicted = argmax(output).to_vector<int32_t>();
  std::vector<int32_t> labels = batch.labels.to_vector<int32_t>();
  for (const int32_t row : batch.unknown_words) labels[row] = data::kUnknownWord;
  for (size_t i = 0; i < labels.size(); ++i) {
    if (left_out.empty() || !left_out[i]) tally(predicted[i], labels[i]);
  }
}

void MetricSums::add_label_sets(const Tensor& output, const data::Batch& batch) {
  const std::vector<float> logits = output.to_vector<float>();
  const std::vector<float> targets = batch.labels.to_vector<float>();
  for (size_t first = 0; first < logits.size(); first += classes_) {
    add_label_set(std::span(logits).subspan(first, classes_),
                  std::span(targets).subspan(first, classes_));
  }
  for (const int32_t label : batch.unknown_labels) ++tallies_[label].actual;
  batches_.back().unknown_labels = std::ssize(batch.unknown_labels);
  batches_.back().unknown_examples = batch.rows_with_unknown_labels;
}

void MetricSums::add_label_set(std::span<const float> logits, std::span<const float> targets) {
  batches_.back().hits += targets[column_of_largest(logits.data(), classes_)] > 0 ? 1 : 0;
  std::vector<int32_t> missed;
  std::vector<int32_t> wrong;
  for (int32_t label = 0; label < classes_; ++label) {
    const bool is_right = targets[label] > 0;
    const float probability = math::sigmoid(logits[label]);
    if (is_right) ++tallies_[label].actual;
    if (scoring_.goal) {
      histogram_.add(label, probability, is_right);
    } else if (reaches(scoring_.thresholds, label, probability)) {
      tallies_[label] += {.predicted = 1, .correct = is_right ? 1 : 0};
      if (!is_right) wrong.push_back(label);
    } else if (is_right && scoring_.counts_confusions) {
      missed.push_back(label);
    }
  }
  for (const int32_t actual : missed) {
    for (const int32_t predicted : wrong) ++confusions_[{actual, predicted}];
  }
}

void MetricSums::add_sentences(const Tensor& output, const data::Batch& batch) {
  const std::vector<int32_t> predicted = argmax(output).to_vector<int32_t>();
  const std::vector<int32_t> labels = batch.labels.to_vector<int32_t>();
  BatchTotal& total = batches_.back();
  total.terms = std::ssize(labels) - std::ranges::count(labels, data::kNoLabel);
  for (int64_t sentence = 0; sentence < batch.examples(); ++sentence) {
    const int64_t unknown_before = total.unknown_labels;
    std::vector<data::Tag> right;
    std::vector<data::Tag> chosen;
    for (int32_t i = batch.sentence_starts[sentence]; i < batch.sentence_starts[sentence + 1];
         ++i) {
      if (labels[i] == data::kNoLabel) continue;
      tally(predicted[i], labels[i]);
      if (tags_.empty()) continue;
      right.push_back(labels[i] < 0 ? data::Tag::of_unknown_label(labels[i]) : tags_[labels[i]]);
      chosen.push_back(tags_[predicted[i]]);
    }
    total.unknown_examples += total.unknown_labels > unknown_before ? 1 : 0;
    const std::vector<data::Entity> actual = data::find_entities(right);
    for (const data::Entity& entity : actual) ++entities_[entity.type].actual;
    for (const data::Entity& entity : data::find_entities(chosen)) {
      entities_[entity.type] +=
          {.predicted = 1, .correct = std::ranges::binary_search(actual, entity) ? 1 : 0};
    }
  }
}

void MetricSums::tally(int32_t predicted, int32_t actual) {
  const int64_t hit = predicted == actual ? 1 : 0;
  tallies_[predicted] += {.predicted = 1, .correct = hit};
  ++tallies_[actual].actual;
  batches_.back().hits += hit;
  batches_.back().unknown_labels += actual < 0 ? 1 : 0;
  if (scoring_.counts_confusions && hit == 0 && actual >= 0) ++confusions_[{actual, predicted}];
}

void MetricSums::merge(Group& group) {
  if (group.size() == 1) return;
  concatenate_over_ranks(group, batches_);
  concatenate_over_ranks(group, negatives_);
  concatenate_over_ranks(group, positives_);
  sum_over_ranks(group, tallies_);
  if (task_ == Task::kTagging) sum_over_ranks(group, entities_);
  if (task_ == Task::kMultiLabel) histogram_.merge(group);
}

Evaluation MetricSums::result() {
  Evaluation result{.thresholds = scoring_.thresholds};
  BatchTotal all;
  for (const BatchTotal& batch : batches_) {
    if (!result.first_not_finite && batch.first_not_finite >= 0)
      result.first_not_finite = result.examples + batch.first_not_finite;
    result.examples += batch.examples;
    result.unknown += batch.unknown_examples;
    all.loss += batch.loss;
    all.terms += batch.terms;
    all.hits += batch.hits;
    all.unknown_labels += batch.unknown_labels;
  }
  const auto terms = static_cast<double>(all.terms);
  const double loss =
      (loss_factor_ * all.loss + static_cast<double>(all.unknown_labels) * loss_of_unknown_) /
      terms;
  if (task_ == Task::kMultiLabel && scoring_.goal) {
    result.thresholds = histogram_.choose(static_cast<int32_t>(classes_), *scoring_.goal, tallies_);
  }

  Metrics metrics = {{"loss", loss},
                     {"rmse", std::sqrt(loss)},
                     {"perplexity", std::exp(loss)},
                     {"accuracy", static_cast<double>(all.hits) / terms},
                     {"precision_at_1", static_cast<double>(all.hits) / terms},
                     {"micro_f1", total_of(tallies_).f1()},
                     {"macro_f1", macro_f1(tallies_)}};
  if (!negatives_.empty() && !positives_.empty())
    metrics["auc"] = area_under_curve(negatives_, positives_, result.unknown);
  if (!tags_.empty()) metrics["entity_f1"] = total_of(entities_).f1();
  for (const std::string& name : config::metric_names(task_))
    result.metrics.insert(metrics.extract(name));
  return result;
}

}  // namespace lockstep::job
