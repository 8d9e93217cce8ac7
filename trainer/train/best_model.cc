#include "trainer/train/best_model.h"
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <numbers>
#include "base/group.h"
#include "base/log.h"
#include "checkpoint/directories.h"
#include "checkpoint/draft.h"
#include "config/task.h"
#include "trainer/kernels/parallel.h"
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

namespace {

nn::State host_tensors_like(const nn::State& like) {
  nn::State state;
  for (const auto& [key, tensor, trainable] : like) {
    state.push_back(
        {key, Tensor::uninitialized(Spec::dense(tensor.shape(), Device::kCpu, tensor.dtype()))});
    state.back().tensor.set_name(tensor.name());
  }
  return state;
}

void copy_to_host(const nn::State& weights, nn::State& copy) {
  if (copy.empty()) copy = host_tensors_like(weights);
  for (size_t i = 0; i < weights.size(); ++i) {
    const Tensor& source = weights[i].tensor;
    copy_bytes_to_host(source.device(), copy[i].tensor.bytes().data(), source.bytes().data(),
                       source.bytes().size());
  }
}

}  // namespace

bool is_better(const Metrics& a, const Metrics& b, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (a.contains(name) && b.contains(name) && a.at(name) != b.at(name))
      return (a.at(name) > b.at(name)) == config::higher_is_better(name);
  }
  return false;
}

BestModel::BestModel(const config::Job& job)
    : criteria_(config::best_metrics(job)),
      patience_(job.train().has_patience() ? job.train().patience() : INT64_MAX) {}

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

void BestModel::consider(int64_t step, const Evaluation& evaluation, const nn::State& weights,
                         bool is_scheduled) {
  if (!is_chosen()) return;
  check_has_criteria(evaluation.metrics);
  if (!exists() || is_better(evaluation.metrics, metrics(), criteria_)) {
    record_.Clear();
    record_.set_step(step);
    rescore(evaluation);
    record_.set_last_evaluated_step(step);
    copy_to_host(weights, weights_);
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

nn::State BestModel::weights(std::string_view prefix) const {
  nn::State state = weights_;
  for (nn::KeyedTensor& entry : state) entry.key.insert(0, prefix);
  return state;
}

void BestModel::restore(const checkpoint::Reader& stored, const nn::State& like) {
  if (!is_chosen() || !stored.manifest().has_best()) return;
  record_ = stored.manifest().best();
  weights_ = host_tensors_like(like);
  stored.restore(
      nn::HostState(weights(stored.has_best_apart() ? checkpoint::kBestPrefix : "")).buffers());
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

void FallbackModel::keep(int64_t step, const nn::State& weights, const Tensors& tables,
                         const Tensors& frozen) {
  step_ = step;
  weights_ = weights;
  nn::State copied;
  std::vector<Tensor*> places;
  for (nn::KeyedTensor& entry : weights_) {
    const Tensor& weight = entry.tensor;
    if (std::ranges::count(frozen, weight.id(), &Tensor::id) > 0) continue;
    if (weight.device() == Device::kCpu &&
        std::ranges::count(tables, weight.id(), &Tensor::id) > 0) {
      UndoLog& log = undo_logs_[weight.id()];
      log.has_row.assign(weight.rows() / 64 + 1, 0);
      log.count = 0;
      // Pages that are never written take no memory.
      if (log.rows.defined()) continue;
      log.rows = Tensor::uninitialized(weight.spec());
      log.ids = Tensor::uninitialized(weight.spec().with_rows_of({}, DType::kI32));
    } else {
      copied.push_back(entry);
      places.push_back(&entry.tensor);
    }
  }
  copy_to_host(copied, copies_);
  for (size_t i = 0; i < places.size(); ++i) *places[i] = copies_[i].tensor;
}

void FallbackModel::before_update(const Tensor& table, const Tensor& ids) {
  const auto found = undo_logs_.find(table.id());
  if (found == undo_logs_.end()) return;
  UndoLog& log = found->second;
  const int64_t table_rows = table.rows();
  const int64_t width = table.width();
  const auto* values = table.data<float>();
  const auto* changing = ids.data<int32_t>();
  uint64_t* has_row = log.has_row.data();
  auto* logged_ids = log.ids.data<int32_t>();
  auto* logged_rows = log.rows.data<float>();
  // Threads race for the rows, since their order in the log does not matter.
  cpu::parallel_for(ids.rows(), 16, [=, &log](int64_t begin, int64_t end) {
    std::vector<int32_t> fresh;
    for (const int32_t id : std::span(changing + begin, changing + end)) {
      if (id < 0 || id >= table_rows) continue;
      const std::atomic_ref bits(has_row[id >> 6]);
      const uint64_t bit = uint64_t{1} << (id & 63);
      if ((bits.load(std::memory_order_relaxed) & bit) != 0 || (bits.fetch_or(bit) & bit) != 0)
        continue;
      fresh.push_back(id);
      __builtin_prefetch(values + id * width);
    }
    int64_t place = std::atomic_ref(log.count).fetch_add(std::ssize(fresh));
    for (const int32_t id : fresh) {
      std::copy_n(values + id * width, width, logged_rows + place * width);
      logged_ids[place++] = id;
    }
  });
}

nn::State FallbackModel::weights() const {
  nn::State state = weights_;
  for (nn::KeyedTensor& entry : state) {
    const auto found = undo_logs_.find(entry.tensor.id());
    if (found == undo_logs_.end()) continue;
    const Tensor restored = entry.tensor.clone();
    restored.set_name(entry.tensor.name());
    const int64_t width = restored.width();
    for (const float* row = found->second.rows.data<float>();
         const int32_t id : std::span(found->second.ids.data<int32_t>(), found->second.count)) {
      std::copy_n(row, width, restored.data<float>() + id * width);
      row += width;
    }
    entry.tensor = restored;
  }
  return state;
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
  checkpoint::write_model(files, path, model.manifest, nn::HostState(model.weights).buffers(),
                          model.attachments);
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
