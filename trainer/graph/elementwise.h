#pragma once

#include "trainer/graph/op.h"
#include "trainer/kernels/parallel.h"

// An elementwise op needs only a function of one element of each input. These make its shape
// inference and its CPU kernel; kernels/launch.cuh makes its CUDA kernel from the same function.
// The inputs and the output are all F32 or all BF16, and the function sees floats.

namespace lockstep {

inline Specs infer_elementwise(const Specs& inputs, size_t arity) {
  require_inputs(inputs, std::vector(arity, float_type_of(inputs[0])));
  for (const Spec& input : inputs) {
    require(input.is_like(inputs[0]), "the inputs must have the same rows and shape");
  }
  return {inputs[0]};
}

namespace cpu {

template <class Out, class Function, class... In>
void map_values(int64_t count, Out* out, Function function, const In*... in) {
  parallel_for(count, 2, [&](int64_t begin, int64_t end) {
    [=](Out* to, const In*... from) {
      LOCKSTEP_INDEPENDENT_ITERATIONS
      for (int64_t i = begin; i < end; ++i) to[i] = function(static_cast<float>(from[i])...);
    }(out, in...);
  });
}

template <class Function, class... Inputs>
void map_elements(const Tensor& output, Function function, const Inputs&... inputs) {
  if (output.dtype() == DType::kBf16) {
    map_values(output.size(), output.data<Bf16>(), function, inputs.template data<Bf16>()...);
  } else {
    map_values(output.size(), output.data<float>(), function, inputs.template data<float>()...);
  }
}

}  // namespace cpu
}  // namespace lockstep
