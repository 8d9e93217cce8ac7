#include "trainer/job/best_model.h"

#include "base/group.h"
#include "config/task.h"

namespace lockstep::job {

void BestModel::consider(int64_t step, const Metrics& metrics, const nn::State& weights,
                         bool is_scheduled) {
  if (!settings_.has_best_metric() || settings_.best_metric() == "last" ||
      (exists() && step <= record_.last_evaluated_step()))
    return;
  const std::string& name = settings_.best_metric();
  if (!metrics.contains(name)) {
    throw SharedError(
        InputError("train.best_metric: {} needs validation rows of both labels", name));
  }
  const double sign = config::higher_is_better(name) ? 1 : -1;
  record_.set_last_evaluated_step(step);
  if (exists() && sign * metrics.at(name) <= sign * record_.metrics().at(name)) {
    if (is_scheduled) record_.set_evaluations_since(record_.evaluations_since() + 1);
    return;
  }
  record_.set_step(step);
  record_.set_evaluations_since(0);
  *record_.mutable_metrics() = {metrics.begin(), metrics.end()};
  allocate(weights);
  for (size_t i = 0; i < weights.size(); ++i) {
    const Tensor& source = weights[i].tensor;
    copy_bytes_to_host(source.device(), weights_[i].tensor.bytes().data(), source.bytes().data(),
                       source.bytes().size());
  }
}

bool BestModel::is_out_of_patience() const {
  return settings_.has_patience() && record_.evaluations_since() >= settings_.patience();
}

nn::State BestModel::weights(std::string_view prefix) const {
  nn::State state = weights_;
  for (nn::KeyedTensor& entry : state) entry.key.insert(0, prefix);
  return state;
}

void BestModel::restore(const checkpoint::Reader& stored, const nn::State& like) {
  record_ = stored.manifest().best();
  if (!exists()) return;
  allocate(like);
  stored.restore(
      nn::HostState(weights(stored.is_model() ? "" : checkpoint::kBestPrefix)).buffers());
}

void BestModel::allocate(const nn::State& like) {
  if (!weights_.empty()) return;
  for (const auto& [key, tensor, trainable] : like) {
    weights_.push_back(
        {key, Tensor::uninitialized(Spec::dense(tensor.shape(), Device::kCpu, tensor.dtype()))});
    weights_.back().tensor.set_name(tensor.name());
  }
}

}  // namespace lockstep::job
