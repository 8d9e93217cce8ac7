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

/// What becomes of a block after its last use. To keep it for reuse is safe on the GPU, where its
/// kernel may not have run yet: ops run on one stream, and work on others is waited for.
enum class Afterwards { kKeep, kRelease };

/// Uninitialised, and never null.
Memory allocate(Device device, size_t bytes, Afterwards afterwards = Afterwards::kKeep);

/// Both give kept blocks back to the system: those that nothing has used since the last such call,
/// or all.
void release_idle_memory(Device device);
void release_spare_memory(Device device);

/// Whether LOCKSTEP_ALLOCATE_EACH_TENSOR=1 holds for this device, which only the GPU can be. Each
/// block and each part of an arena is then an allocation of its exact size, which ends with its
/// last use, so that a memory checker sees a kernel that strays from it.
bool allocates_each_tensor(Device device);

/// A share in one block that its user cuts into parts. Parts that overlap must not be in use at the
/// same time, and pass no values to each other. The block goes back to the system after its last
/// use.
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
  /// Of the blocks that are kept for reuse.
  size_t spare_bytes = 0;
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
  void recycle_scratch() {
    scratch_used_ = 0;
    outgrown_.clear();
  }
  /// Work that is captured must hold on to this, since a larger one may take its place.
  const Arena& scratch_arena() const { return scratch_; }

 private:
  explicit Stream(Device device);
  std::byte* scratch_bytes(size_t bytes);

  Device device_;
  void* native_;
  Arena scratch_;
  /// Those that the running kernel has outgrown, and still uses.
  std::vector<Arena> outgrown_;
  size_t scratch_used_ = 0;
};

}  // namespace lockstep
