#include "trainer/nn/layers.h"

#include <cmath>

#include "trainer/graph/apply.h"
#include "trainer/ops/columns.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/flatten.h"
#include "trainer/ops/matmul.h"

namespace lockstep::nn {

void Embedding::build_once(const Tensors& inputs) {
  weight_ =
      add_random_parameter("weight", {options_.rows, options_.dim}, only_input(inputs).device(),
                           options_.init_range.value_or(1 / static_cast<float>(options_.dim)));
}

Tensors Embedding::forward(const Tensors& inputs) {
  const Tensor& ids = only_input(inputs);
  const bool is_weighted = ids.spec().row_shape == Shape{2};
  return {(is_weighted ? weighted_embedding : embedding)(tensor(weight_), ids)};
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
  return {
      activate(linear(only_input(inputs), tensor(weight_), tensor(bias_)), options_.activation)};
}

Tensors SequencePool::forward(const Tensors& inputs) {
  return apply(lockstep::SequencePool{!is_training(), pooltype_, pad_value_}, {only_input(inputs)});
}

Tensors Flatten::forward(const Tensors& inputs) {
  const Tensor& x = only_input(inputs);
  return {x.spec().lod.empty() ? x : flatten(x, length_)};
}

Tensors Concat::forward(const Tensors& inputs) { return {concat(inputs)}; }

void Dropout::build_once(const Tensors& inputs) {
  state_ = add_dropout_state(only_input(inputs).device());
}

Tensors Dropout::forward(const Tensors& inputs) {
  const Tensor& x = only_input(inputs);
  return {is_training() && rate_.get() > 0 ? dropout(x, tensor(state_), rate_.get()) : x};
}

}  // namespace lockstep::nn
