#pragma once

#include <cstddef>
#include <cstdint>

/// The few calls to the CUDA runtime that tensors need. In a build without CUDA they throw.
namespace lockstep::gpu {

/// The cudaStream_t on which all of this process's ops run.
void* stream();

size_t free_bytes();
/// Null if the GPU's memory is exhausted.
void* allocate(size_t bytes);
/// Waits for the kernels that may still use it.
void release(void* memory) noexcept;

/// To, from or within the GPU. A copy from the host waits for no kernel, and its source may be
/// reused at once; a copy to the host is ready after `synchronize`.
void copy(void* to, const void* from, size_t bytes);
void zero(void* memory, size_t bytes);
/// Throws an InputError if a kernel has met a BadId since the last call.
void synchronize();

/// A kernel cannot throw, so it leaves an id that is outside its table here, in host memory.
struct alignas(8) BadId {
  int32_t id;
  /// Negative while there is none.
  int32_t table_rows;
};
BadId* bad_id();

/// Page-locks host memory, so that copies to it are fast and need no wait each. Returns false if
/// the system refuses, which only costs time.
bool pin(void* memory, size_t bytes);
void unpin(void* memory) noexcept;

/// NVTX ranges, for NVIDIA's profilers. A range ends once its kernels have.
void push_range(const char* name);
void pop_range_when_idle() noexcept;

}  // namespace lockstep::gpu
