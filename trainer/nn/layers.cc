#include "trainer/nn/layers.h"
#include <cmath>
#include "trainer/graph/apply.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/interaction.h"
#include "trainer/ops/linear.h"
#include "trainer/ops/output_loss.h"
#include "trainer/ops/shape.h"

namespace lockstep::nn {

void Embedding::build_once(const Tensors& inputs) {
  const Device device = (options_.split ? inputs.at(0) : only_input(inputs)).device();
  const float range = options_.init_range.value_or(1 / static_cast<float>(options_.dim));
  if (options_.shared.defined()) {
    weight_ = add_parameter("weight", std::exchange(options_.shared, {}));
  } else if (options_.split) {
    weight_ = add_random_parameter("weight", *options_.split, options_.dim, device, range);
  } else {
    weight_ = add_random_parameter("weight", {options_.rows, options_.dim}, device, range);
  }
}

Tensors Embedding::forward(const Tensors& inputs) {
  const Tensor& ids = options_.split ? inputs.at(0) : only_input(inputs);
  const bool is_weighted = ids.spec().row_shape == Shape{2};
  return {(is_weighted ? weighted_embedding : embedding)(
      options_.split ? inputs.at(1) : tensor(weight_), ids)};
}

void Linear::build_once(const Tensors& inputs) {
  const Tensor& x = only_input(inputs);
  const float range = options_.init_range.value_or(1 / std::sqrt(static_cast<float>(x.width())));
  weight_ = add_random_parameter("weight", {options_.units, x.width()}, x.device(), range);
  if (!options_.bias) return;
  bias_ = add_random_parameter("bias", {options_.units}, x.device(), range);
  if (options_.init_bias) tensor(bias_).upload(std::vector(options_.units, *options_.init_bias));
}

Tensors Linear::forward(const Tensors& inputs) {
  if (inputs.size() == 2 && options_.activation == Activation::kNone) {
    return output_loss(inputs[0], tensor(weight_), tensor(bias_), inputs[1],
                       {.trains_weight = is_trained(weight_)});
  }
  return {
      activate(linear(only_input(inputs), tensor(weight_), tensor(bias_)), options_.activation)};
}

Tensors SequencePool::forward(const Tensors& inputs) {
  return apply(lockstep::SequencePool{!is_training(), pooltype_, pad_value_}, {only_input(inputs)});
}

Tensors Flatten::forward(const Tensors& inputs) {
  const Tensor& x = only_input(inputs);
  return {x.spec().levels.empty() ? x : flatten(x, length_)};
}

Tensors Concat::forward(const Tensors& inputs) { return {concat(inputs)}; }

Tensors Interact::forward(const Tensors& inputs) {
  Tensors parts = inputs;
  for (size_t i = 0; i < lengths_.size(); ++i) {
    if (lengths_[i] > 0) parts.at(i) = flatten(parts[i], lengths_[i]);
  }
  const Tensor joined = concat(parts);
  return {pairwise_dots(joined, joined.width() / dim_)};
}

void Dropout::build_once(const Tensors& inputs) {
  state_ = add_dropout_state(only_input(inputs).device());
}

Tensors Dropout::forward(const Tensors& inputs) {
  const Tensor& x = only_input(inputs);
  return {is_training() && rate_.get() > 0 ? dropout(x, tensor(state_), rate_.get()) : x};
}

void Recurrent::check_inputs(const Tensors& inputs) const {
  if (inputs.size() == 1) return;
  if (inputs.size() != 2)
    throw InputError("takes one input, and its states, not {}", inputs.size());
  if (options_.bidirectional) throw InputError("cannot carry its state, since it is bidirectional");
  if (inputs[1].width() != state_width()) {
    throw InputError("has a state of {} values, not {}", state_width(), inputs[1].width());
  }
}

void Recurrent::build_once(const Tensors& inputs) {
  check_inputs(inputs);
  const Tensor& x = inputs[0];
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
  check_inputs(inputs);
  Tensor x = inputs[0];
  Tensors final_states;
  auto slots = weights_.begin();
  for (int layer = 0; layer < options_.layers; ++layer) {
    if (layer > 0 && is_training() && dropout_.get() > 0)
      x = dropout(x, tensor(dropout_state_), dropout_.get());
    x = cast(x, operand_type(current_context().precision));  // Once for both directions.
    Tensors halves;
    for (int direction = 0; direction < directions(); ++direction, ++slots) {
      const auto [weight_ih, weight_hh, bias_ih, bias_hh] = *slots;
      const RecurrentWeights weights{tensor(weight_ih), tensor(weight_hh), tensor(bias_ih),
                                     tensor(bias_hh)};
      const Recurrence form{options_.cell, /*reverse=*/direction == 1};
      if (inputs.size() == 1) {
        halves.push_back(recurrent(x, weights, form));
        continue;
      }
      const int64_t width = state_width() / options_.layers;
      const Tensor initial = apply(SliceColumns{layer * width, width}, {inputs[1]})[0];
      const Tensors outputs = recurrent_from(initial, x, weights, form);
      halves.push_back(outputs[0]);
      final_states.push_back(outputs[1]);
    }
    x = concat(halves);
  }
  return final_states.empty() ? Tensors{x} : Tensors{x, concat(final_states)};
}

}  // namespace lockstep::nn
