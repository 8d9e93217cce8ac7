#include "trainer/train/best_model.h"
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include "base/group.h"
#include "base/log.h"
#include "checkpoint/directories.h"
#include "checkpoint/draft.h"
#include "config/task.h"
#include "trainer/model/objective.h"

namespace lockstep::job {
namespace {

constexpr int kMostExcessOfAStep = 10;
constexpr int kLastingExcess = 25;
constexpr int kFatalExcess = 200;

double loss_of_a_guess(config::Task task, const data::Summary& summary) {
  if (task == config::Task::kRegression) return summary.label_statistics().variance();
  const auto classes = static_cast<double>(class_count(task, summary));
  return task == config::Task::kMultiLabel ? classes * std::numbers::ln2 : std::log(classes);
}

}  // namespace

LossWatch::LossWatch(const config::Job& job, const data::Summary& summary,
                     checkpoint::Stability record)
    : loss_of_a_guess_(loss_of_a_guess(config::task_of(job), summary)),
      record_(std::move(record)) {}

double LossWatch::untrained_loss() const {
  return std::max(record_.first_loss(), loss_of_a_guess_);
}

bool LossWatch::is_wreck(double loss) const {
  return record_.first_loss() > 0 && loss >= 2 * untrained_loss();
}

bool LossWatch::stays_high() const { return record_.excess() >= kLastingExcess; }

void LossWatch::add(int64_t step, double loss) {
  if (record_.first_loss() == 0) record_.set_first_loss(loss);
  if (!is_wreck(loss)) {
    if (is_high()) record_.set_excess(record_.excess() - 1);
    if (!is_high()) record_.clear_high_since_step();
    return;
  }
  if (!is_high()) record_.set_high_since_step(step);
  record_.set_excess(record_.excess() +
                     std::min(std::ilogb(loss / untrained_loss()), kMostExcessOfAStep));
  if (record_.excess() < kFatalExcess) return;
  throw SharedError(DivergedError(
      "diverged at step {}: the loss is {:.3g}, and since step {} has been far above the {:.3g} of "
      "an untrained model. Try a lower optimizer.learning_rate, or set optimizer.clip_norm",
      step, loss, record_.high_since_step(), untrained_loss()));
}

bool is_better(const Metrics& a, const Metrics& b, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (a.contains(name) && b.contains(name) && a.at(name) != b.at(name))
      return (a.at(name) > b.at(name)) == config::higher_is_better(name);
  }
  return false;
}

BestModel::BestModel(const config::Job& job, RowHistories& histories)
    : criteria_(config::best_metrics(job)),
      patience_(job.train().has_patience() ? job.train().patience() : INT64_MAX),
      histories_(histories) {}

void BestModel::check_has_criteria(const Metrics& metrics) const {
  if (criteria_.size() > 1 || metrics.contains(criteria_[0])) return;
  throw SharedError(InputError("train.best_metric: {} needs {}", criteria_[0],
                               criteria_[0] == "auc" ? "validation rows of both labels"
                                                     : "tags such as O, B-PER and I-PER"));
}

std::string BestModel::criterion() const {
  return *std::ranges::find_if(
      criteria_, [&](const std::string& name) { return record_.metrics().contains(name); });
}

void BestModel::consider(int64_t step, const Evaluation& evaluation, const Weights& weights,
                         bool is_scheduled) {
  if (!is_chosen()) return;
  check_has_criteria(evaluation.metrics);
  if (!exists() || is_better(evaluation.metrics, metrics(), criteria_)) {
    record_.Clear();
    record_.set_step(step);
    rescore(evaluation);
    record_.set_last_evaluated_step(step);
    weights_.keep(weights, histories_);
  } else {
    pass_over(step, is_scheduled);
  }
}

void BestModel::pass_over(int64_t step, bool is_scheduled) {
  if (!exists()) return;
  if (is_scheduled && step > record_.last_evaluated_step()) {
    record_.set_evaluations_since(record_.evaluations_since() + 1);
  }
  record_.set_last_evaluated_step(step);
}

void BestModel::rescore(const Evaluation& evaluation) {
  check_has_criteria(evaluation.metrics);
  *record_.mutable_metrics() = {evaluation.metrics.begin(), evaluation.metrics.end()};
  record_.mutable_threshold()->Assign(evaluation.thresholds.begin(), evaluation.thresholds.end());
}

void BestModel::note_change(const checkpoint::Manifest& stored,
                            const checkpoint::Manifest& current) {
  record_.clear_evaluations_since();
  if (!exists()) return;
  if (!record_.has_training_rows() && stored.data().fingerprint() != current.data().fingerprint()) {
    record_.mutable_training_rows()->set_fingerprint(stored.data().fingerprint());
    record_.mutable_training_rows()->set_examples(stored.data().examples());
  }
  // They are scored and applied as `now` says.
  const config::Job& now = current.config();
  config::Job own = record_.has_config() ? record_.config() : stored.config();
  const std::string trained_on = own.data().train();
  *own.mutable_data() = now.data();
  own.mutable_data()->set_train(trained_on);
  config::Model model = now.model();
  for (int i = 0; i < std::min(model.layer_size(), own.model().layer_size()); ++i) {
    // Dropout acts in training alone.
    const config::Layer& old = own.model().layer(i);
    const bool has_dropout = old.has_dropout() || old.has_lstm() || old.has_gru();
    if (has_dropout && old.kind_case() == model.layer(i).kind_case()) *model.mutable_layer(i) = old;
  }
  *own.mutable_model() = model;
  own.mutable_train()->set_best_metric(now.train().best_metric());
  *record_.mutable_config() = own;
}

bool BestModel::is_out_of_patience() const { return record_.evaluations_since() >= patience_; }

void BestModel::restore_record(const checkpoint::Reader& stored) {
  if (is_chosen()) record_ = stored.manifest().best();
}

void BestModel::restore_weights(const checkpoint::Reader& stored, const Weights& latest) {
  if (!exists()) return;
  if (stored.has_best_apart()) {
    weights_.restore(stored, checkpoint::kBestPrefix, latest, histories_);
  } else {
    weights_.keep(latest, histories_);
  }
}

bool FallbackModel::ends_lowest_stretch(double loss, bool is_loss_high) {
  constexpr uint64_t kFirstStretch = 8;
  sum_ += loss;
  ++count_;
  ++steps_seen_;
  if (steps_seen_ < kFirstStretch || !std::has_single_bit(steps_seen_)) return false;
  const double mean = std::exchange(sum_, 0) / std::exchange(count_, 0);
  if (is_loss_high || mean >= lowest_mean_) return false;
  lowest_mean_ = mean;
  return true;
}

void FallbackModel::keep(int64_t step, const Weights& weights, RowHistories& histories,
                         const Tensors& frozen) {
  step_ = step;
  weights_.keep(weights, histories, frozen);
}

namespace {

using checkpoint::Manifest;

Metrics metrics_of(const Manifest& manifest) {
  return {manifest.metrics().begin(), manifest.metrics().end()};
}

std::optional<Manifest> sound_model_at(FileSystem& files, const std::string& path) {
  if (!files.exists(path)) return std::nullopt;
  try {
    const checkpoint::Reader stored(files, path);
    stored.verify();
    return stored.manifest();
  } catch (const checkpoint::DamagedError& error) {
    log::detail("{}", error.what());
    return std::nullopt;
  }
}

/// What to compare two models by. Empty unless they were scored on the same rows.
std::vector<std::string> common_criteria(const Manifest& old, const Manifest& fresh) {
  const uint64_t valid = fresh.data().valid_fingerprint();
  if (old.data().valid_fingerprint() != valid ||
      (valid == 0 && old.data().fingerprint() != fresh.data().fingerprint()))
    return {};
  std::vector<std::string> names = config::best_metrics(fresh.config());
  if (names.empty()) names = {"loss"};
  std::erase_if(names, [&](const std::string& name) {
    return !old.metrics().contains(name) || !fresh.metrics().contains(name);
  });
  return names;
}

void write(FileSystem& files, const std::string& path, const FinalModel& model) {
  checkpoint::write_model(files, path, model.manifest, model.weights, model.attachments);
}

}  // namespace

bool is_published(FileSystem& files, const std::string& path, const Manifest& manifest) {
  const std::optional<Manifest> stored = sound_model_at(files, path);
  return stored && stored->diverged_at_step() == 0 &&
         stored->progress().step() == manifest.progress().step() &&
         stored->metrics_step() == manifest.metrics_step() &&
         metrics_of(*stored) == metrics_of(manifest);
}

void publish(FileSystem& files, const std::string& path, const FinalModel& model) {
  if (const std::optional<Manifest> old = sound_model_at(files, path)) {
    const std::vector<std::string> criteria = common_criteria(*old, model.manifest);
    if (criteria.empty() || is_better(metrics_of(*old), metrics_of(model.manifest), criteria)) {
      log::info("the earlier model {}, and is kept as {}",
                criteria.empty() ? "was not scored on the same rows" : "scored better",
                checkpoint::set_aside(files, path, ".previous"));
    }
  }
  write(files, path, model);
}

int64_t publish_salvage(FileSystem& files, const std::string& path, const FinalModel& model) {
  if (const std::optional<Manifest> old = sound_model_at(files, path)) {
    const std::vector<std::string> criteria = common_criteria(*old, model.manifest);
    if (!is_better(metrics_of(model.manifest), metrics_of(*old), criteria))
      return old->metrics_step();
  }
  write(files, path, model);
  return model.manifest.metrics_step();
}

}  // namespace lockstep::job
