#pragma once

// What nvcc gives a .cu file, for a C++ compiler. A kernel is a function that is called once for
// each thread. There are no atomics or warp intrinsics, and for barriers and shared memory see
// trainer/kernels/phases.cuh.

#include <cuda_runtime_api.h>

#include <cmath>
#include <functional>
#include <tuple>
#include <type_traits>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)

inline dim3 gridDim, blockDim, blockIdx, threadIdx;

namespace simulated_gpu {

/// Of the kernel that is running.
struct RunningKernel {
  /// Every other launch takes blocks and threads downwards, so that a race changes results.
  bool downwards = false;
  bool is_cooperative = false;
  /// Set by a phase, which runs the other threads of its block, or the other blocks, by itself.
  bool block_is_done = false;
  bool grid_is_done = false;
  /// The current block's.
  std::byte* (*shared_memory)() = nullptr;
};
inline RunningKernel running;

/// Sets `index` to each place in `extent`, until `visit` returns true.
template <class Visit>
void for_each_index(const dim3 extent, dim3& index, const Visit& visit) {
  const bool downwards = running.downwards;
  const auto nth = [=](unsigned i, unsigned count) { return downwards ? count - 1 - i : i; };
  for (unsigned z = 0; z < extent.z; ++z) {
    for (unsigned y = 0; y < extent.y; ++y) {
      for (unsigned x = 0; x < extent.x; ++x) {
        index = {nth(x, extent.x), nth(y, extent.y), nth(z, extent.z)};
        if (visit()) return;
      }
    }
  }
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   std::function<void()> run_thread);

}  // namespace simulated_gpu

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "arguments travel as bytes");
  static_assert(sizeof(std::tuple<Parameters...>) <= 4096, "a kernel takes at most 4 KiB");
  return simulated_gpu::launch(
      *config, reinterpret_cast<const void*>(kernel),
      [kernel, copies = std::tuple<Parameters...>(arguments...)] { std::apply(kernel, copies); });
}
