#pragma once

// A GPU for tests, which runs our kernels' threads as host loops. It is strict where hardware would
// be silent, and says nothing about speed. docs/gpu.md lists what it catches. This header is what
// its parts share; include/ holds what the product sees.

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <mutex>
#include <string_view>

namespace simulated_gpu {

// device.cc

/// Reports a mistake that a real GPU might let pass, and aborts.
[[noreturn]] void fault(std::string_view what);

/// The number in the variable SIMULATED_GPU_<name>, or `usual`.
int setting(const char* name, int usual);

/// With SIMULATED_GPU_REVERSED=1, each choice of order that CUDA leaves open goes the other way.
bool is_reversed();

/// Begins every call that touches the GPU, and keeps other threads out until it ends. A process has
/// one GPU, so this faults if the calling thread has selected another.
[[nodiscard]] std::unique_lock<std::recursive_mutex> enter();

/// Of the calling thread's GPU, whatever CUDA_VISIBLE_DEVICES calls it.
int bus_id();

// memory.cc

/// Whether the range lies within one allocation that has not been freed.
bool is_on_device(const void* address, size_t bytes);

/// A thread may touch device memory only from `open_memory` to `close_memory`.
void open_memory();
void close_memory();

// streams.cc

/// Returns false if it cannot finish yet. It is then called again, and holds up its stream.
using Work = std::function<bool()>;

/// Work runs only once something waits for it: the host, or a stream that is itself waited for.
/// That is the latest order that CUDA allows, so a missing wait shows as a stale value. A stream
/// that is capturing keeps the work for its graph.
void enqueue_waiting(cudaStream_t stream, Work work);
/// What work counts as, with SIMULATED_GPU_COUNTS=1. A call of cuBLASLt or CUB is one kernel, and
/// clearing memory is a copy.
enum class Tally { kKernel, kCopy };
/// For work that waits for nothing.
void enqueue(cudaStream_t stream, std::function<void()> work, Tally tally = Tally::kKernel);

bool is_capturing(cudaStream_t stream);

/// Lets go of `resource` once all streams have run what they hold now.
void keep_until_idle(const std::shared_ptr<void>& resource);

/// CUB's protocol: without scratch memory, a call only says how much it needs.
cudaError_t run_with_scratch(void* scratch, size_t& scratch_bytes, size_t needed,
                             cudaStream_t stream, std::function<void()> work);

}  // namespace simulated_gpu
