#pragma once

#include "trainer/graph/op.h"
#include "trainer/kernels/parallel.h"

// An elementwise op needs only a function of one element of each input. These make its shape
// inference and its CPU kernel; kernels/launch.cuh makes its CUDA kernel from the same function.

namespace lockstep {

inline Specs infer_elementwise(const Specs& inputs, size_t arity) {
  require_inputs(inputs, std::vector(arity, DType::kF32));
  for (const Spec& input : inputs) {
    require(input.is_like(inputs[0]), "the inputs must have the same rows and shape");
  }
  return {inputs[0]};
}

namespace cpu {

template <class Function, class... Inputs>
void map_elements(const Tensor& output, Function function, const Inputs&... inputs) {
  [&](float* out, const auto*... in) {
    for_each(output.size(), 2, [=](int64_t i) { out[i] = function(in[i]...); });
  }(output.data<float>(), inputs.template data<const float>()...);
}

}  // namespace cpu
}  // namespace lockstep
