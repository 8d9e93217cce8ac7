#include "trainer/job/best_model.h"

#include <bit>

#include "base/group.h"
#include "config/task.h"

namespace lockstep::job {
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
    if (a.at(name) != b.at(name))
      return (a.at(name) > b.at(name)) == config::higher_is_better(name);
  }
  return false;
}

BestModel::BestModel(const config::Job& job)
    : criteria_(config::best_metrics(job)),
      patience_(job.train().has_patience() ? job.train().patience() : INT64_MAX) {}

void BestModel::check_has_criteria(const Metrics& metrics) const {
  if (metrics.contains(criteria_.front())) return;
  throw SharedError(
      InputError("train.best_metric: {} needs validation rows of both labels", criteria_.front()));
}

void BestModel::consider(int64_t step, const Metrics& metrics, const nn::State& weights,
                         bool is_scheduled) {
  if (!is_chosen()) return;
  check_has_criteria(metrics);
  if (!exists() || is_better(metrics, this->metrics(), criteria_)) {
    record_.Clear();
    record_.set_step(step);
    *record_.mutable_metrics() = {metrics.begin(), metrics.end()};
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

void BestModel::rescore(const Metrics& metrics) {
  check_has_criteria(metrics);
  *record_.mutable_metrics() = {metrics.begin(), metrics.end()};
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

bool FallbackModel::ends_lowest_stretch(double loss) {
  constexpr uint64_t kFirstStretch = 8;
  sum_ += loss;
  ++count_;
  ++steps_seen_;
  if (steps_seen_ < kFirstStretch || !std::has_single_bit(steps_seen_)) return false;
  const double mean = std::exchange(sum_, 0) / std::exchange(count_, 0);
  if (mean >= lowest_mean_) return false;
  lowest_mean_ = mean;
  return true;
}

void FallbackModel::keep(int64_t step, const nn::State& weights) {
  step_ = step;
  copy_to_host(weights, weights_);
}

}  // namespace lockstep::job
