#include "trainer/optim/parameters.h"

#include <algorithm>

#include "trainer/graph/basic_ops.h"
#include "trainer/ops/update.h"

namespace lockstep::optim {

ParameterList::ParameterList(const nn::State& parameters, const std::vector<Use>& uses,
                             bool with_bf16_copies) {
  require(!parameters.empty() && uses.size() == parameters.size(), "each parameter needs one use");
  for (const nn::KeyedTensor& entry : parameters) all_.push_back({entry.key, entry.tensor});
  constexpr auto kUnit = static_cast<int64_t>(kMemoryAlignment / sizeof(Bf16));
  static_assert(kUnit % GroupFactors::kBlock == 0, "no block may hold two parameters");
  int64_t size = 0;
  for (const auto [index, kind] : uses) {
    Parameter& parameter = all_.at(index);
    parameter.kind = kind;
    if (kind != GradientKind::kDense) continue;
    parameter.place = {size, size + parameter.weight.size()};
    size = (parameter.place.end + kUnit - 1) / kUnit * kUnit;
  }

  flat_weights_ = Tensor::zeros(Spec::dense({size}, all_[0].weight.device()));
  flat_weights_.set_name("weights");
  if (with_bf16_copies) {
    flat_copies_ = Tensor::zeros(flat_weights_.spec().as(DType::kBf16));
    flat_copies_.set_name("weights.bf16");
  }
  for (Parameter& parameter : all_) {
    if (parameter.kind != GradientKind::kDense) {
      tables_.push_back(parameter.weight);
      continue;
    }
    const Tensor home = part_of(flat_weights_, parameter);
    store(home, parameter.weight);
    parameter.weight.move_to(home.memory());
    parameter.weight = parameter.weight.with_memory(home.memory());
    if (!with_bf16_copies) continue;
    const Tensor copy = part_of(flat_copies_, parameter);
    copy.set_name(parameter.key + ".bf16");
    parameter.weight.set_bf16_copy(copy);
  }
}

Tensors ParameterList::weights() const {
  Tensors weights;
  for (const Parameter& parameter : all_) weights.push_back(parameter.weight);
  return weights;
}

Tensor ParameterList::part_of(const Tensor& flat, const Parameter& parameter) {
  return flat.view(parameter.place.begin, parameter.weight.spec().as(flat.dtype()));
}

void ParameterList::copy_frozen(const nn::KeyedTensor& frozen) {
  if (!flat_copies_.defined()) return;
  const Tensor copy = Tensor::zeros(frozen.tensor.spec().as(DType::kBf16));
  copy.set_name(frozen.key + ".bf16");
  frozen.tensor.set_bf16_copy(copy);
  copied_frozen_.push_back(frozen.tensor);
}

void ParameterList::refresh_copies() const {
  if (!flat_copies_.defined()) return;
  Stream& stream = Stream::of(flat_weights_.device());
  Op(Cast{}).run(stream, {flat_weights_}, {flat_copies_});
  for (const Tensor& weight : copied_frozen_)
    Op(Cast{}).run(stream, {weight}, {*weight.bf16_copy()});
}

}  // namespace lockstep::optim
