#include "trainer/optim/optimizer.h"

#include <cmath>

#include "config/job.pb.h"
#include "trainer/graph/apply.h"
#include "trainer/ops/update.h"

namespace lockstep::optim {
namespace {

const Tensor& values_of(const Gradient& gradient) {
  return gradient.sparse.empty() ? gradient.dense : gradient.sparse.front().values;
}

}  // namespace

Optimizer::Rule Optimizer::rule_for(const config::Optimizer& settings) {
  const auto adam = [](const auto& given, float AdamUpdate::* decay) {
    AdamUpdate op{given.beta1(), given.beta2(), static_cast<float>(given.epsilon())};
    op.*decay = static_cast<float>(given.weight_decay());
    return Rule{op, {"first_moment", "second_moment"}, op.beta1, op.beta2};
  };
  if (settings.has_adam()) return adam(settings.adam(), &AdamUpdate::weight_decay);
  if (settings.has_adamw()) return adam(settings.adamw(), &AdamUpdate::decoupled_decay);
  if (settings.has_adagrad()) {
    return {AdagradUpdate{static_cast<float>(settings.adagrad().epsilon()),
                          static_cast<float>(settings.adagrad().weight_decay())},
            {"squared_sum"}};
  }
  const SgdUpdate sgd{static_cast<float>(settings.sgd().momentum()),
                      static_cast<float>(settings.sgd().weight_decay())};
  return {sgd, std::vector<std::string>(sgd.moments(), "velocity")};
}

Optimizer::Optimizer(const config::Optimizer& settings, nn::State parameters)
    : rule_(rule_for(settings)),
      clip_norm_(static_cast<float>(settings.clip_norm())),
      parameters_(std::move(parameters)),
      step_values_(Tensor::zeros(StepValues::spec(parameters_.at(0).tensor.device()))) {
  step_values_.set_name("optimizer.step_values");
  for (const nn::KeyedTensor& parameter : parameters_) {
    for (const std::string& moment : rule_.moments) {
      const std::string key =
          fmt::format("{}{}.{}", checkpoint::kOptimizerPrefix, parameter.key, moment);
      moments_.push_back({key, Tensor::zeros(parameter.tensor.spec())});
      moments_.back().tensor.set_name(key);
    }
  }
}

void Optimizer::begin_step(int64_t step, double learning_rate) const {
  const StepValues values{static_cast<float>(learning_rate),
                          static_cast<float>(1 - std::pow(rule_.beta1, step)),
                          static_cast<float>(std::sqrt(1 - std::pow(rule_.beta2, step)))};
  step_values_.upload(values.to_vector());
}

Tensor Optimizer::update(const Tensor& loss, const Gradients& gradients) const {
  require(gradients.size() == parameters_.size(), "an update needs a gradient for each parameter");
  Tensors checked = {loss};
  for (const Gradient& gradient : gradients) {
    require(gradient.sparse.size() + (gradient.dense.defined() ? 1 : 0) == 1,
            "an update needs consolidated gradients");
    checked.push_back(values_of(gradient));
  }
  Tensor clip_factor = apply(ClipFactor{clip_norm_}, checked)[0];

  auto moment = moments_.begin();
  for (size_t i = 0; i < parameters_.size(); ++i) {
    Tensors inputs = {parameters_[i].tensor};
    while (inputs.size() <= rule_.moments.size()) inputs.push_back((moment++)->tensor);
    inputs.insert(inputs.end(), {step_values_, clip_factor, values_of(gradients[i])});
    if (!gradients[i].sparse.empty()) inputs.push_back(gradients[i].sparse.front().ids);
    apply(rule_.op, inputs);
  }
  return clip_factor;
}

}  // namespace lockstep::optim
