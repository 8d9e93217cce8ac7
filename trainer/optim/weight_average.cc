#include "trainer/optim/weight_average.h"

#include <algorithm>

#include "checkpoint/lazy_average.h"
#include "trainer/graph/apply.h"
#include "trainer/ops/update.h"

namespace lockstep::optim {

WeightAverage::WeightAverage(const nn::Layer& model, double decay, bool debias, Tensors frozen)
    : decay_(decay),
      debias_(debias),
      weights_(nn::tensors_of(model.parameters())),
      frozen_(std::move(frozen)),
      copy_(model.deep_copy(frozen_)),
      averages_(copy_->parameters()),
      steps_done_(Tensor::zeros(Spec::dense({}, weights_.at(0).device(), DType::kI64))) {
  steps_done_.set_name("ema.steps_done");
  for (const auto& [key, average, trainable] : averages_) {
    row_steps_.push_back(Tensor::zeros(average.spec().with_rows_of({}, DType::kI64)));
    row_steps_.back().set_name(
        fmt::format("{}{}{}", checkpoint::kAveragePrefix, key, kAverageStepSuffix));
  }
}

void WeightAverage::begin_step(int64_t step) const { steps_done_.upload(std::vector{step - 1}); }

void WeightAverage::before_update(const ParameterList& parameters,
                                  const std::vector<SparseRows>& tables) const {
  size_t table = 0;
  for (size_t i = 0; i < weights_.size(); ++i) {
    Tensors inputs = {averages_[i].tensor, row_steps_[i], weights_[i], steps_done_};
    if (parameters.all().at(i).kind != GradientKind::kDense)
      inputs.push_back(tables.at(table++).ids);
    apply(CatchUpAverage{decay_, debias_}, inputs);
  }
}

std::shared_ptr<nn::Layer> WeightAverage::model_at(int64_t steps_done,
                                                   const Tensors& sharded) const {
  const auto is_sharded = [&](size_t i) {
    return std::ranges::count(sharded, weights_[i].id(), &Tensor::id) > 0;
  };
  Tensors uncopied = frozen_;
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (is_sharded(i)) uncopied.push_back(averages_[i].tensor);
  }
  std::shared_ptr<nn::Layer> model = copy_->deep_copy(uncopied);
  const Tensors averages = nn::tensors_of(model->parameters());
  const Tensor step = Tensor::from(steps_done_.spec(), std::vector{steps_done});
  for (size_t i = 0; i < weights_.size(); ++i) {
    if (is_sharded(i)) continue;
    apply(CatchUpAverage{decay_, debias_}, {averages[i], row_steps_[i].clone(), weights_[i], step});
  }
  return model;
}

Tensor WeightAverage::rows_at(int64_t steps_done, const Tensor& weight, const Tensor& ids) const {
  const size_t i = std::ranges::find(weights_, weight.id(), &Tensor::id) - weights_.begin();
  if (i == weights_.size()) return embedding(weight, ids);  // It is frozen.
  const Tensor step = Tensor::from(steps_done_.spec(), std::vector{steps_done});
  return apply(AveragedRows{decay_, debias_},
               {averages_[i].tensor, row_steps_[i], weight, step, ids})[0];
}

nn::State WeightAverage::state() const {
  nn::State state = copy_->state();
  std::erase_if(state, [&](const nn::KeyedTensor& entry) {
    return std::ranges::count(frozen_, entry.tensor.id(), &Tensor::id) > 0;
  });
  for (nn::KeyedTensor& entry : state) entry.key.insert(0, checkpoint::kAveragePrefix);
  for (const Tensor& steps : row_steps_) state.push_back({steps.name(), steps});
  return state;
}

}  // namespace lockstep::optim
