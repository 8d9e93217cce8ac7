#pragma once

#include <cstddef>

/// The few calls to the CUDA runtime that tensors need. In a build without CUDA they throw.
namespace lockstep::gpu {

/// The one stream, a cudaStream_t, on which all of this process's GPU work is ordered.
void* stream();

/// Null if the GPU's memory is exhausted.
void* allocate(size_t bytes);
void release(void* memory);

/// In any direction. Host memory that is read may be reused at once; host memory that is written
/// is ready after `synchronize`.
void copy(void* to, const void* from, size_t bytes);
void zero(void* memory, size_t bytes);
void synchronize();

/// NVTX ranges, for NVIDIA's profilers. A range ends once its kernels have.
void push_range(const char* name);
void pop_range_when_idle() noexcept;

}  // namespace lockstep::gpu
