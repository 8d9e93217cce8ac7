#pragma once

// A kernel whose threads wait for each other is written as *phases*, with no barrier of its own.
// Code outside a phase is the same for all threads and writes no memory. A phase changes no
// variable from outside it: what a thread needs later lives in shared memory. One host thread can
// then run the kernel phase by phase: this is the only header that the tests' simulated GPU
// replaces.

namespace lockstep::gpu {

/// Calls `body(thread)` on each thread of the block, and then waits for them all.
template <class Body>
__device__ void each_thread(const Body& body) {
  body(static_cast<int>(threadIdx.x));
  __syncthreads();
}

/// Calls `body()` on each block of a cooperative launch, and then waits for them all. `grid` is
/// `cooperative_groups::this_grid()`.
template <class Grid, class Body>
__device__ void each_block(const Grid& grid, const Body& body) {
  body();
  grid.sync();
}

/// An array in the block's shared memory. A kernel asks for one of each type and size at most,
/// before its first phase.
template <class T, int Count>
__device__ T* shared_array() {
  __shared__ T values[Count];
  return values;
}

/// The block's dynamic shared memory, aligned to 16 bytes.
template <class T>
__device__ T* dynamic_shared() {
  extern __shared__ float4 block_memory[];
  return reinterpret_cast<T*>(block_memory);
}

}  // namespace lockstep::gpu
