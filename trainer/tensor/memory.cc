#include "trainer/tensor/memory.h"
#include <sys/mman.h>
#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <unordered_map>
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

void* allocate_host(size_t size) {
  if (size % kHugePage != 0) return std::aligned_alloc(kMemoryAlignment, size);
  // Look-ups in a large table would otherwise miss the TLB on nearly every row.
  void* block = std::aligned_alloc(kHugePage, size);
  if (block != nullptr) ::madvise(block, size, MADV_HUGEPAGE);
  return block;
}

class Pool {
 public:
  explicit Pool(Device device) : device_(device) {}

  void* take(size_t size) {
    const std::scoped_lock lock(mutex_);
    void* block = nullptr;
    if (std::vector<void*>& spare = spare_[size]; !spare.empty()) {
      block = spare.back();
      spare.pop_back();
    } else {
      block = obtain(size);
      ++use_.fresh_allocations;
    }
    ++use_.allocations;
    use_.live_bytes += size;
    use_.peak_bytes = std::max(use_.peak_bytes, use_.live_bytes);
    return block;
  }

  void give_back(void* block, size_t size) {
    const std::scoped_lock lock(mutex_);
    if (allocates_each_tensor(device_)) {
      gpu::release(block);
    } else {
      spare_[size].push_back(block);
    }
    use_.live_bytes -= size;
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
  void* obtain(size_t size) {
    const bool on_host = device_ == Device::kCpu;
    const auto attempt = on_host ? allocate_host : gpu::allocate;
    if (void* block = attempt(size)) return block;
    for (auto& [spare_size, blocks] : spare_) {
      for (void* block : blocks) on_host ? std::free(block) : gpu::release(block);
      blocks.clear();
    }
    if (void* block = attempt(size)) return block;
    throw RuntimeError("out of {} memory: cannot allocate {} with {} in use", to_string(device_),
                       format_bytes(size), format_bytes(use_.live_bytes));
  }

  Device device_;
  std::mutex mutex_;
  std::unordered_map<size_t, std::vector<void*>> spare_;
  MemoryUse use_;
};

Pool& pool(Device device) {
  // Never destroyed: static tensors may outlive them, and CUDA may already have shut down.
  static auto* const pools = new std::array{Pool(Device::kCpu), Pool(Device::kCuda)};
  return pools->at(static_cast<size_t>(device));
}

}  // namespace

Memory allocate(Device device, size_t bytes) {
  const size_t size =
      allocates_each_tensor(device) ? std::max<size_t>(bytes, 1) : block_size(bytes);
  return {static_cast<std::byte*>(pool(device).take(size)),
          [device, size](std::byte* block) { pool(device).give_back(block, size); }};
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
    : state_(std::make_shared<State>(State{
          device, bytes, allocates_each_tensor(device) ? nullptr : allocate(device, bytes)})) {}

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
  if (scratch_blocks_.empty() || scratch_used_ > scratch_blocks_.back().size()) {
    // The new block also has room for what this kernel has taken so far, ready for its next run.
    scratch_blocks_.emplace_back(device_, 2 * scratch_used_);
  }
  return scratch_blocks_.back().part(offset, bytes).get();
}

}  // namespace lockstep
