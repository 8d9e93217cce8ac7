#pragma once

#include "trainer/graph/op.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep::gpu {

template <class Function, class... Pointers>
__global__ void map_kernel(RowCount rows, int64_t width, float* out, Function function,
                           Pointers... in) {
  const int64_t count = rows.get() * width;
  const int64_t stride = int64_t{gridDim.x} * kBlockThreads;
  for (int64_t i = (int64_t{blockIdx.x} * kBlockThreads) + threadIdx.x; i < count; i += stride) {
    out[i] = function(in[i]...);
  }
}

template <class Function, class... Pointers>
void launch_map(Stream& stream, const Tensor& output, Function function, Pointers... in) {
  const RowCount rows = rows_of(output);
  launch(stream, (rows.capacity * output.width() + kBlockThreads - 1) / kBlockThreads,
         map_kernel<Function, Pointers...>, rows, output.width(), output.data<float>(), function,
         in...);
}

/// The CUDA twin of cpu::map_elements.
template <class Function, class... Inputs>
void map_elements(Stream& stream, const Tensor& output, Function function,
                  const Inputs&... inputs) {
  launch_map(stream, output, function, inputs.template data<const float>()...);
}

}  // namespace lockstep::gpu
