#include "trainer/nn/recurrent.h"

#include <cmath>

#include "trainer/ops/columns.h"

namespace lockstep::nn {

void Recurrent::build_once(const Tensors& inputs) {
  const Tensor& x = only_input(inputs);
  const int64_t units = options_.units;
  const int64_t gates = gate_count(options_.cell) * units;
  const float range = options_.init_range.value_or(1 / std::sqrt(static_cast<float>(units)));
  weights_.clear();
  for (int layer = 0; layer < options_.layers; ++layer) {
    for (int direction = 0; direction < directions(); ++direction) {
      const auto add = [&](std::string_view stem, const Shape& shape) {
        return add_random_parameter(
            fmt::format("{}_l{}{}", stem, layer, direction == 0 ? "" : "_reverse"), shape,
            x.device(), range);
      };
      weights_.push_back({add("weight_ih", {gates, layer == 0 ? x.width() : directions() * units}),
                          add("weight_hh", {gates, units}), add("bias_ih", {gates}),
                          add("bias_hh", {gates})});
    }
  }
  dropout_state_ = add_dropout_state(x.device());
}

Tensors Recurrent::forward(const Tensors& inputs) {
  Tensor x = only_input(inputs);
  auto slots = weights_.begin();
  for (int layer = 0; layer < options_.layers; ++layer) {
    if (layer > 0 && is_training() && dropout_.get() > 0)
      x = dropout(x, tensor(dropout_state_), dropout_.get());
    Tensors halves;
    for (int direction = 0; direction < directions(); ++direction, ++slots) {
      const auto [weight_ih, weight_hh, bias_ih, bias_hh] = *slots;
      halves.push_back(
          recurrent(x, {tensor(weight_ih), tensor(weight_hh), tensor(bias_ih), tensor(bias_hh)},
                    {options_.cell, /*reverse=*/direction == 1}));
    }
    x = concat(halves);
  }
  return {x};
}

}  // namespace lockstep::nn
