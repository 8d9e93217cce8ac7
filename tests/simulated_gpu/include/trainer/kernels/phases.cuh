#pragma once

// In the place of the product's header of this name. The first thread to reach a phase runs it for
// all the others, which are then never started.

#include <cuda_runtime.h>

#include <cstring>

#include "tests/simulated_gpu/machine.h"

namespace lockstep::gpu {

template <class Body>
void each_thread(const Body& body) {
  simulated_gpu::running.block_is_done = true;
  if (blockDim.y * blockDim.z != 1) simulated_gpu::fault("a block with phases has one dimension");
  const auto run = [&](int thread) {
    threadIdx.x = thread;
    body(thread);
  };
  const auto threads = static_cast<int>(blockDim.x);
  if (simulated_gpu::running.downwards) {
    for (int thread = threads - 1; thread >= 0; --thread) run(thread);
  } else {
    for (int thread = 0; thread < threads; ++thread) run(thread);
  }
}

template <class Grid, class Body>
void each_block(const Grid& /*grid*/, const Body& body) {
  using simulated_gpu::running;
  if (!running.is_cooperative) simulated_gpu::fault("blocks wait for each other in a plain launch");
  running.block_is_done = running.grid_is_done = true;
  simulated_gpu::for_each_index(gridDim, blockIdx, [&] {
    body();
    return false;
  });
}

template <class T, int Count>
T* shared_array() {
  if (simulated_gpu::running.is_cooperative)
    simulated_gpu::fault("a cooperative launch has only dynamic shared memory here");
  static T values[Count];  // Blocks run one after the other.
  std::memset(static_cast<void*>(values), 0xFF, sizeof(values));
  return values;
}

template <class T>
T* dynamic_shared() {
  return reinterpret_cast<T*>(simulated_gpu::running.shared_memory());
}

}  // namespace lockstep::gpu
