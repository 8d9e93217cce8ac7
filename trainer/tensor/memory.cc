#include "trainer/tensor/memory.h"
#include <malloc.h>
#include <sys/mman.h>
#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>
#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "trainer/tensor/gpu_runtime.h"

namespace lockstep {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

size_t block_size(size_t bytes) {
  if (bytes > 4 * kHugePage) return round_up(bytes, kHugePage);
  return round_up(ladder_capacity(static_cast<int64_t>(bytes)), kMemoryAlignment);
}

/// A large block is in huge pages, since look-ups in a table would otherwise miss the TLB on nearly
/// every row. It has its own mapping: in the heap, the gaps beside it would get huge pages too.
void* allocate_host(size_t size) {
  if (size % kHugePage != 0) return std::aligned_alloc(kMemoryAlignment, size);
  auto* mapped = static_cast<char*>(::mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (mapped == MAP_FAILED) return nullptr;
  const size_t gap = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  if (gap > 0) ::munmap(mapped, gap);
  ::munmap(mapped + gap + size, kHugePage - gap);
  ::madvise(mapped + gap, size, MADV_HUGEPAGE);
  return mapped + gap;
}

void release_host(void* block, size_t size) {
  if (size % kHugePage != 0) {
    std::free(block);
  } else {
    ::munmap(block, size);
  }
}

class Pool {
 public:
  explicit Pool(Device device) : device_(device) {}

  void* take(size_t size) {
    const std::scoped_lock lock(mutex_);
    void* block = nullptr;
    if (Spares& spares = spares_[size]; !spares.blocks.empty()) {
      block = spares.blocks.back();
      spares.blocks.pop_back();
      spares.idle = std::min(spares.idle, spares.blocks.size());
      use_.spare_bytes -= size;
    } else {
      block = obtain(size);
      ++use_.fresh_allocations;
    }
    ++use_.allocations;
    use_.live_bytes += size;
    use_.peak_bytes = std::max(use_.peak_bytes, use_.live_bytes);
    return block;
  }

  void give_back(void* block, size_t size, Afterwards afterwards) {
    const std::scoped_lock lock(mutex_);
    if (afterwards == Afterwards::kRelease || allocates_each_tensor(device_)) {
      release(block, size);
    } else {
      spares_[size].blocks.push_back(block);
      use_.spare_bytes += size;
    }
    use_.live_bytes -= size;
  }

  void release_idle() {
    const std::scoped_lock lock(mutex_);
    for (auto& [size, spares] : spares_) release_oldest(spares, size, spares.idle);
  }

  MemoryUse use() {
    const std::scoped_lock lock(mutex_);
    return use_;
  }

  void reset_peak() {
    const std::scoped_lock lock(mutex_);
    use_.peak_bytes = use_.live_bytes;
  }

 private:
  struct Spares {
    /// The most recently freed last.
    std::vector<void*> blocks;
    /// So many of the first have not been used since the last `release_idle`.
    size_t idle = 0;
  };

  void release(void* block, size_t size) const {
    device_ == Device::kCpu ? release_host(block, size) : gpu::release(block);
  }

  void release_oldest(Spares& spares, size_t size, size_t count) {
    for (size_t i = 0; i < count; ++i) release(spares.blocks[i], size);
    spares.blocks.erase(spares.blocks.begin(), spares.blocks.begin() + count);
    spares.idle = spares.blocks.size();
    use_.spare_bytes -= count * size;
  }

  void* obtain(size_t size) {
    const auto attempt = device_ == Device::kCpu ? allocate_host : gpu::allocate;
    if (void* block = attempt(size)) return block;
    for (auto& [spare_size, spares] : spares_)
      release_oldest(spares, spare_size, spares.blocks.size());
    if (void* block = attempt(size)) return block;
    throw RuntimeError("out of {} memory: cannot allocate {} with {} in use", to_string(device_),
                       format_bytes(size), format_bytes(use_.live_bytes));
  }

  Device device_;
  std::mutex mutex_;
  std::unordered_map<size_t, Spares> spares_;
  MemoryUse use_;
};

Pool& pool(Device device) {
  // Never destroyed: static tensors may outlive them, and CUDA may already have shut down.
  static auto* const pools = new std::array{Pool(Device::kCpu), Pool(Device::kCuda)};
  return pools->at(static_cast<size_t>(device));
}

}  // namespace

Memory allocate(Device device, size_t bytes, Afterwards afterwards) {
  const size_t size =
      allocates_each_tensor(device) ? std::max<size_t>(bytes, 1) : block_size(bytes);
  return {static_cast<std::byte*>(pool(device).take(size)),
          [=](std::byte* block) { pool(device).give_back(block, size, afterwards); }};
}

void release_idle_memory(Device device) { pool(device).release_idle(); }

void release_spare_memory(Device device) {
  release_idle_memory(device);
  release_idle_memory(device);  // All that the first call left has been idle since.
  // The heap keeps what was freed in its midst, as by the rank that has encoded the data.
  if (device == Device::kCpu) ::malloc_trim(0);
}

bool allocates_each_tensor(Device device) {
  static const bool is_set = environment("LOCKSTEP_ALLOCATE_EACH_TENSOR") == "1";
  return is_set && device == Device::kCuda;
}

struct Arena::State {
  Device device;
  size_t bytes;
  /// Null if each part has a block of its own, by its offset and size.
  Memory whole;
  std::map<std::pair<size_t, size_t>, Memory> parts;
};

Arena::Arena(Device device, size_t bytes)
    : state_(std::make_shared<State>(State{device, bytes,
                                           allocates_each_tensor(device)
                                               ? nullptr
                                               : allocate(device, bytes, Afterwards::kRelease)})) {}

size_t Arena::size() const { return state_ ? state_->bytes : 0; }

Memory Arena::part(size_t offset, size_t bytes) const {
  if (state_->whole) return {state_, state_->whole.get() + offset};
  Memory& block = state_->parts[{offset, bytes}];
  if (!block) block = allocate(state_->device, bytes);
  return {state_, block.get()};
}

bool Arena::holds(const Memory& memory) const {
  return state_ && !memory.owner_before(state_) && !state_.owner_before(memory);
}

MemoryUse memory_use(Device device) { return pool(device).use(); }

void reset_peak_memory(Device device) { pool(device).reset_peak(); }

void copy_bytes(Device device, void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  if (device == Device::kCpu) {
    std::memcpy(to, from, bytes);
  } else {
    gpu::copy(to, from, bytes);
  }
}

void copy_bytes_to_host(Device device, void* to, const void* from, size_t bytes) {
  copy_bytes(device, to, from, bytes);
  if (device == Device::kCuda) gpu::synchronize();
}

void zero_bytes(Device device, void* memory, size_t bytes) {
  if (device == Device::kCpu) {
    std::memset(memory, 0, bytes);
  } else {
    gpu::zero(memory, bytes);
  }
}

int64_t ladder_capacity(int64_t count) {
  constexpr int64_t kLowestRung = 16;
  if (count <= kLowestRung) return kLowestRung;
  const auto size = static_cast<size_t>(count);
  return static_cast<int64_t>(round_up(size, std::bit_floor(size) / 4));
}

Stream::Stream(Device device)
    : device_(device), native_(device == Device::kCuda ? gpu::stream() : nullptr) {}

Stream& Stream::of(Device device) {
  if (device == Device::kCuda) {
    static Stream cuda(Device::kCuda);
    return cuda;
  }
  thread_local Stream cpu(Device::kCpu);
  return cpu;
}

void Stream::synchronize() const {
  if (device_ == Device::kCuda) gpu::synchronize();
}

std::byte* Stream::scratch_bytes(size_t bytes) {
  const size_t offset = scratch_used_;
  scratch_used_ += (bytes / kMemoryAlignment + 1) * kMemoryAlignment;
  if (scratch_used_ > scratch_.size()) {
    // The new block also has room for what this kernel has taken so far, ready for its next run.
    outgrown_.push_back(std::exchange(scratch_, Arena(device_, scratch_used_ + scratch_used_ / 4)));
  }
  return scratch_.part(offset, bytes).get();
}

}  // namespace lockstep
