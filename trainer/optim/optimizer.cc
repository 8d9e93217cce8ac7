#include "trainer/optim/optimizer.h"

#include <cmath>

#include "config/job.pb.h"
#include "trainer/graph/apply.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/update.h"

namespace lockstep::optim {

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

Optimizer::Optimizer(const config::Optimizer& settings, const ParameterList& parameters)
    : rule_(rule_for(settings)),
      clip_norm_(static_cast<float>(settings.clip_norm())),
      step_values_(Tensor::zeros(StepValues::spec(parameters.flat_weights().device()))) {
  step_values_.set_name("optimizer.step_values");
  const auto add_target = [&](const Tensor& weight, const Tensor& copy) {
    targets_.push_back({weight, copy.defined() ? copy : weight});
    for (const std::string& moment : rule_.moments) {
      targets_.back().push_back(Tensor::zeros(weight.spec()));
      targets_.back().back().set_name("optimizer." + moment);
    }
  };
  add_target(parameters.flat_weights(), parameters.flat_copies());
  for (const Parameter& parameter : parameters.all()) {
    const bool is_dense = parameter.kind == GradientKind::kDense;
    if (!is_dense) add_target(parameter.weight, {});
    for (size_t i = 0; i < rule_.moments.size(); ++i) {
      const std::string key =
          fmt::format("{}{}.{}", checkpoint::kOptimizerPrefix, parameter.key, rule_.moments[i]);
      moments_.push_back({key, is_dense ? ParameterList::part_of(targets_[0][2 + i], parameter)
                                        : targets_.back()[2 + i]});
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

Tensor Optimizer::update(const Tensor& loss, const Tensor& dense,
                         std::vector<SparseRows> tables) const {
  require(tables.size() + 1 == targets_.size(), "an update needs the rows of each table");
  Tensors checked = {loss, dense};
  for (SparseRows& rows : tables) {
    // A norm needs the sums. Without one, a CPU sums each row as it applies it, and the terms show
    // as well as the sums whether all is finite.
    const bool sums_later =
        clip_norm_ == 0 && loss.device() == Device::kCpu && rows.sources.defined();
    if (!sums_later) rows = sum_by_id({rows});
    checked.push_back(rows.values);
  }
  Tensor clip_factor = apply(ClipFactor{clip_norm_}, checked)[0];

  for (size_t i = 0; i < targets_.size(); ++i) {
    Tensors inputs = targets_[i];
    inputs.insert(inputs.end(), {step_values_, clip_factor, checked[1 + i]});
    if (i > 0) inputs.push_back(tables[i - 1].ids);
    if (i > 0 && !tables[i - 1].is_summed) inputs.push_back(tables[i - 1].sources);
    apply(rule_.op, inputs);
  }
  return clip_factor;
}

}  // namespace lockstep::optim
