#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>
#include "trainer/tensor/device.h"

namespace lockstep {

/// A share in a block of one device's memory.
using Memory = std::shared_ptr<std::byte>;

/// Every block starts at a multiple of this, so that libraries never pick a kernel by address.
inline constexpr size_t kMemoryAlignment = 256;

/// Uninitialised, and never null. Freed blocks are kept for reuse. That is safe on the GPU, where
/// a block may be freed before its kernel has run, because all kernels are on one stream.
Memory allocate(Device device, size_t bytes);

/// Whether LOCKSTEP_ALLOCATE_EACH_TENSOR=1 holds for this device, which only the GPU can be. Each
/// block and each part of an arena is then an allocation of its exact size, which ends with its
/// last use, so that a memory checker sees a kernel that strays from it.
bool allocates_each_tensor(Device device);

/// A share in one block that its user cuts into parts. Parts that overlap must not be in use at the
/// same time, and pass no values to each other.
class Arena {
 public:
  /// Has no parts.
  Arena() = default;
  Arena(Device device, size_t bytes);

  explicit operator bool() const { return state_ != nullptr; }
  size_t size() const;
  /// Keeps the whole arena alive. The same arguments give the same address.
  Memory part(size_t offset, size_t bytes) const;
  bool holds(const Memory& memory) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

struct MemoryUse {
  /// Calls to `allocate` so far.
  int64_t allocations = 0;
  /// Those of them that no freed block could serve.
  int64_t fresh_allocations = 0;
  size_t live_bytes = 0;
  size_t peak_bytes = 0;
};
MemoryUse memory_use(Device device);
void reset_peak_memory(Device device);

/// Copies within `device`, or to it from the host, in order with its kernels.
void copy_bytes(Device device, void* to, const void* from, size_t bytes);
/// Waits for the device's kernels, and for the copy.
void copy_bytes_to_host(Device device, void* to, const void* from, size_t bytes);
void zero_bytes(Device device, void* memory, size_t bytes);

/// The lowest rung that holds `count`, on a ladder of four rungs to each doubling: 16, 20, 24, 28,
/// 32, 40, ... Sizes that vary are rounded to it, so that only few distinct ones occur.
int64_t ladder_capacity(int64_t count);

/// Where a kernel runs, and where it gets its working memory.
class Stream {
 public:
  /// The GPU has one stream. Each thread has its own for the CPU, where kernels finish at once.
  static Stream& of(Device device);

  Device device() const { return device_; }
  /// The cudaStream_t, or null on the CPU.
  void* native() const { return native_; }
  void synchronize() const;

  /// Uninitialised device memory that lasts until the running kernel returns. Once the largest
  /// kernel has run, this allocates nothing.
  template <class T>
  T* scratch(size_t count) {
    return reinterpret_cast<T*>(scratch_bytes(count * sizeof(T)));
  }
  /// Called between kernels.
  void recycle_scratch() { scratch_used_ = 0; }

 private:
  explicit Stream(Device device);
  std::byte* scratch_bytes(size_t bytes);

  Device device_;
  void* native_;
  /// Only the last is handed out. Outgrown ones stay, since captured work may still point at them.
  std::vector<Arena> scratch_blocks_;
  size_t scratch_used_ = 0;
};

}  // namespace lockstep
