#pragma once

#include <cooperative_groups.h>

#include "trainer/kernels/launch.cuh"
#include "trainer/ops/rnn/persistent_rnn.h"

// The Grid of resident_recurrence.h on a GPU. CUDA runs all blocks of a cooperative launch at once
// or refuses it, so they may wait for each other. They wait for nothing else, and so a kernel
// beside them, NCCL's or another process's, can delay them but not deadlock them.

namespace lockstep::gpu {

struct CooperativeGrid {
  struct Block {
    __device__ int index() const { return static_cast<int>(blockIdx.x); }
    __device__ Quad* shared() const { return dynamic_shared<Quad>(); }
    template <class Body>
    __device__ void each_thread(const Body& body) const {
      gpu::each_thread(body);
    }
  };

  template <class Body>
  __device__ void each_block(const Body& body) const {
    gpu::each_block(cooperative_groups::this_grid(), [&] { body(Block()); });
  }
};

template <class Program>
__global__ void __launch_bounds__(PersistentMatrix::kThreads, 1)
    cooperative_kernel(Program program) {
  program(CooperativeGrid());
}

/// Of this process's GPU. One block on each multiprocessor always fits.
inline PersistentLimits persistent_limits() {
  static const PersistentLimits limits = [] {
    int device = 0;
    check_cuda(cudaGetDevice(&device), "find the GPU");
    const auto ask = [&](cudaDeviceAttr attribute) {
      int value = 0;
      check_cuda(cudaDeviceGetAttribute(&value, attribute, device), "describe the GPU");
      return value;
    };
    if (ask(cudaDevAttrCooperativeLaunch) == 0) return PersistentLimits();
    return PersistentLimits{ask(cudaDevAttrMultiProcessorCount),
                            static_cast<size_t>(ask(cudaDevAttrMaxSharedMemoryPerBlockOptin))};
  }();
  return limits;
}

/// The program's plan must be within `persistent_limits`.
template <class Program>
void launch_cooperative(Stream& stream, const Program& program) {
  // Always the most, so that graphs captured with other plans stay valid.
  check_cuda(cudaFuncSetAttribute(reinterpret_cast<const void*>(&cooperative_kernel<Program>),
                                  cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  static_cast<int>(persistent_limits().shared_bytes)),
             "reserve shared memory");
  cudaLaunchAttribute cooperative = {};
  cooperative.id = cudaLaunchAttributeCooperative;
  cooperative.val.cooperative = 1;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(program.plan.blocks());
  config.blockDim = dim3(PersistentMatrix::kThreads);
  config.dynamicSmemBytes = program.plan.matrix.shared_bytes();
  config.stream = native(stream);
  config.attrs = &cooperative;
  config.numAttrs = 1;
  check_cuda(cudaLaunchKernelEx(&config, cooperative_kernel<Program>, program),
             "launch a cooperative kernel");
}

}  // namespace lockstep::gpu
