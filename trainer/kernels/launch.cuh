#pragma once

#include <cuda_runtime.h>
#include <algorithm>
#include "base/cuda_check.h"
#include "trainer/kernels/phases.cuh"
#include "trainer/tensor/memory.h"
#include "trainer/tensor/tensor.h"

/// The three shapes of kernel that ops are made of. Grids are sized by capacity, and threads read
/// the true row count on the device, so a launch is the same for every batch of one capacity.
namespace lockstep::gpu {

inline constexpr int kBlockThreads = 256;
inline constexpr int64_t kMostBlocks = 65536;

inline cudaStream_t native(const Stream& stream) {
  return static_cast<cudaStream_t>(stream.native());
}

inline RowCount rows_of(const Tensor& tensor) { return tensor.spec().rows.for_kernel(); }

inline int64_t blocks_for(int64_t threads) { return (threads + kBlockThreads - 1) / kBlockThreads; }

template <class... Parameters>
void launch_on(cudaStream_t stream, int64_t blocks, void (*kernel)(Parameters...),
               Parameters... arguments) {
  if (blocks == 0) return;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(std::min(blocks, kMostBlocks)));
  config.blockDim = dim3(kBlockThreads);
  config.stream = stream;
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

template <class... Parameters>
void launch(Stream& stream, int64_t blocks, void (*kernel)(Parameters...),
            Parameters... arguments) {
  launch_on(native(stream), blocks, kernel, arguments...);
}

template <class Body>
__global__ void for_each_kernel(RowCount rows, int64_t width, Body body) {
  const int64_t count = rows.get() * width;
  const int64_t stride = int64_t{gridDim.x} * kBlockThreads;
  for (int64_t i = (int64_t{blockIdx.x} * kBlockThreads) + threadIdx.x; i < count; i += stride) {
    body(i / width, i % width);
  }
}

/// Calls `body(row, column)` once for each element of the rows in use.
template <class Body>
void for_each(Stream& stream, RowCount rows, int64_t width, Body body) {
  launch(stream, blocks_for(rows.capacity * width), for_each_kernel<Body>, rows, width, body);
}

template <class T, class Term, class Combine, class Store>
__global__ void reduce_kernel(RowCount groups, RowCount length, T identity, Term term,
                              Combine combine, Store store) {
  T* partials = shared_array<T, kBlockThreads>();
  const int64_t count = length.get();
  for (int64_t group = blockIdx.x; group < groups.get(); group += gridDim.x) {
    each_thread([&](int thread) {
      T mine = identity;
      for (int64_t i = thread; i < count; i += kBlockThreads) mine = combine(mine, term(group, i));
      partials[thread] = mine;
    });
    for (int half = kBlockThreads / 2; half > 0; half /= 2) {
      each_thread([&](int thread) {
        if (thread < half) partials[thread] = combine(partials[thread], partials[thread + half]);
      });
    }
    each_thread([&](int thread) {
      if (thread == 0) store(group, partials[0]);
    });
  }
}

/// For each group, calls `store(group, r)`, where r combines `term(group, i)` over all i below
/// `length`. One block does a group, in a fixed order and without atomics.
template <class T, class Term, class Combine, class Store>
void reduce_each(Stream& stream, RowCount groups, RowCount length, T identity, Term term,
                 Combine combine, Store store) {
  launch(stream, groups.capacity, reduce_kernel<T, Term, Combine, Store>, groups, length, identity,
         term, combine, store);
}

struct Plus {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

template <class Function, class Out, class... In>
__global__ void map_kernel(RowCount rows, int64_t width, Out* out, Function function,
                           const In*... in) {
  const int64_t count = rows.get() * width;
  const int64_t stride = int64_t{gridDim.x} * kBlockThreads;
  for (int64_t i = (int64_t{blockIdx.x} * kBlockThreads) + threadIdx.x; i < count; i += stride) {
    out[i] = function(static_cast<float>(in[i])...);
  }
}

template <class Out, class Function, class... In>
void launch_map(Stream& stream, const Tensor& output, Function function, const In*... in) {
  const RowCount rows = rows_of(output);
  launch(stream, blocks_for(rows.capacity * output.width()), map_kernel<Function, Out, In...>, rows,
         output.width(), output.data<Out>(), function, in...);
}

/// The CUDA twin of cpu::map_elements.
template <class Function, class... Inputs>
void map_elements(Stream& stream, const Tensor& output, Function function,
                  const Inputs&... inputs) {
  if (output.dtype() == DType::kBf16) {
    launch_map<Bf16>(stream, output, function, inputs.template data<const Bf16>()...);
  } else {
    launch_map<float>(stream, output, function, inputs.template data<const float>()...);
  }
}

}  // namespace lockstep::gpu
