// Device memory is host memory whose pages are closed. An allocation is opened when work on a
// stream first faults on it, which costs nothing for the many that a wait does not touch; so in
// gdb, use `handle SIGSEGV nostop noprint`. Every allocation ends at a page that is never open, and
// no address is used twice, so a kernel cannot run off an allocation or keep a pointer to a freed
// one.

#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <map>
#include <vector>

#include "tests/simulated_gpu/machine.h"

namespace simulated_gpu {
namespace {

constexpr size_t kAddressSpace = size_t{256} << 30;
constexpr size_t kCapacity = size_t{8} << 30;
constexpr size_t kAlignment = 256;
/// All ones are a NaN, or -1.
constexpr int kPoison = 0xFF;

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

/// Closed and empty pages, anywhere or in the place of others.
std::byte* reserve(std::byte* at, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at != nullptr ? MAP_FIXED : 0);
  void* pages = ::mmap(at, bytes, PROT_NONE, flags, -1, 0);
  if (pages == MAP_FAILED) fault("cannot reserve addresses; is `ulimit -v` set?");
  return static_cast<std::byte*>(pages);
}

struct Allocation {
  size_t bytes;
  std::byte* pages;
  size_t page_bytes;
};

using Allocations = std::map<const std::byte*, Allocation>;

thread_local bool is_running_work = false;

struct Memory {
  std::byte* space = reserve(nullptr, kAddressSpace);
  size_t space_used = 0;
  size_t live_bytes = 0;
  /// By address. A freed one stays until the work that came before the call has run.
  Allocations allocations;
  Allocations pinned;
  std::vector<Allocation> opened;
  struct sigaction earlier_handler = {};

  bool has_address(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(space) <
           kAddressSpace;
  }
};

void on_segmentation_fault(int signal, siginfo_t* info, void* context);

/// Never destroyed, since static tensors may outlive it.
Memory& memory() {
  static Memory* const instance = [] {
    auto* created = new Memory;
    struct sigaction action = {};
    action.sa_sigaction = on_segmentation_fault;
    action.sa_flags = SA_SIGINFO;
    ::sigaction(SIGSEGV, &action, &created->earlier_handler);
    return created;
  }();
  return *instance;
}

void protect(const Allocation& allocation, bool open) {
  if (::mprotect(allocation.pages, allocation.page_bytes,
                 open ? PROT_READ | PROT_WRITE : PROT_NONE) != 0) {
    fault("cannot protect its memory; there may be more allocations than vm.max_map_count allows");
  }
}

/// The one that holds the whole range, or null.
const Allocation* find(const Allocations& all, const void* address, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  auto found = all.upper_bound(first);
  if (found == all.begin()) return nullptr;
  --found;
  return first - found->first + bytes <= found->second.bytes ? &found->second : nullptr;
}

// The fault is the thread's own, and arises in no call that holds a lock, so anything may be
// called.
void on_segmentation_fault(int signal, siginfo_t* info, void* /*context*/) {
  if (info->si_code <= 0 || !memory().has_address(info->si_addr)) {
    ::sigaction(signal, &memory().earlier_handler, nullptr);
    if (info->si_code <= 0) std::raise(signal);  // A true fault comes again by itself.
    return;
  }
  if (!is_running_work) fault("the host has touched device memory");
  const Allocation* touched = find(memory().allocations, info->si_addr, 1);
  if (touched == nullptr) fault("work on a stream has touched memory that is freed or not its own");
  protect(*touched, true);
  memory().opened.push_back(*touched);
}

bool is_pinned(const void* address, size_t bytes) {
  return find(memory().pinned, address, bytes) != nullptr;
}

/// A range of the host's, or one within an allocation.
bool is_valid(const void* address, size_t bytes) {
  return !memory().has_address(address) || is_on_device(address, bytes);
}

void release(void* address) {
  const auto node = memory().allocations.extract(static_cast<const std::byte*>(address));
  if (node.empty()) fault("memory is freed twice");
  reserve(node.mapped().pages, node.mapped().page_bytes);
  memory().live_bytes -= node.mapped().bytes;
}

}  // namespace

bool is_on_device(const void* address, size_t bytes) {
  return find(memory().allocations, address, bytes) != nullptr;
}

void open_memory() { is_running_work = true; }

void close_memory() {
  is_running_work = false;
  for (const Allocation& allocation : memory().opened) protect(allocation, false);
  memory().opened.clear();
}

}  // namespace simulated_gpu

namespace sim = simulated_gpu;

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto lock = sim::enter();
  *free = sim::kCapacity - sim::memory().live_bytes;
  *total = sim::kCapacity;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const auto lock = sim::enter();
  sim::Memory& all = sim::memory();
  if (bytes == 0) return cudaErrorInvalidValue;
  const size_t page = ::sysconf(_SC_PAGESIZE);
  const sim::Allocation allocation{bytes, all.space + all.space_used, sim::round_up(bytes, page)};
  if (bytes > sim::kCapacity - all.live_bytes ||
      all.space_used + allocation.page_bytes + page > sim::kAddressSpace) {
    return cudaErrorMemoryAllocation;
  }
  all.space_used += allocation.page_bytes + page;
  all.live_bytes += bytes;
  ::madvise(allocation.pages, allocation.page_bytes, MADV_HUGEPAGE);  // Far less to open and close.
  sim::protect(allocation, true);
  std::memset(allocation.pages, sim::kPoison, allocation.page_bytes);
  sim::protect(allocation, false);
  std::byte* address =
      allocation.pages + allocation.page_bytes - sim::round_up(bytes, sim::kAlignment);
  all.allocations[address] = allocation;
  *memory = address;
  return cudaSuccess;
}

// CUDA's waits for the whole GPU, which would hide the waits that are missing elsewhere.
cudaError_t cudaFree(void* memory) {
  const auto lock = sim::enter();
  if (memory != nullptr) sim::keep_until_idle({memory, sim::release});
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  const auto lock = sim::enter();
  *memory = new std::byte[bytes];
  sim::memory().pinned[static_cast<const std::byte*>(*memory)] = {bytes};
  return cudaSuccess;
}

cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned /*flags*/) {
  const auto lock = sim::enter();
  sim::memory().pinned[static_cast<const std::byte*>(memory)] = {bytes};
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* memory) {
  const auto lock = sim::enter();
  const bool was_pinned = sim::memory().pinned.erase(static_cast<const std::byte*>(memory)) > 0;
  return was_pinned ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const auto lock = sim::enter();
  attributes->type = sim::is_pinned(address, 1) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  if (sim::memory().has_address(address)) attributes->type = cudaMemoryTypeDevice;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  const auto lock = sim::enter();
  if (!sim::is_valid(to, bytes) || !sim::is_valid(from, bytes)) return cudaErrorInvalidValue;
  if (sim::is_on_device(from, bytes) || sim::is_pinned(from, bytes) || sim::is_capturing(stream)) {
    sim::enqueue(stream, [=] { std::memmove(to, from, bytes); }, sim::Tally::kCopy);
  } else {  // Ordinary host memory is read before the call returns.
    const auto* first = static_cast<const char*>(from);
    sim::enqueue(
        stream,
        [to, staged = std::vector(first, first + bytes)] {
          std::memcpy(to, staged.data(), staged.size());
        },
        sim::Tally::kCopy);
  }
  return cudaSuccess;
}

cudaError_t cudaMemset2DAsync(void* memory, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
  const auto lock = sim::enter();
  if (width == 0 || height == 0) return cudaSuccess;
  if (width > pitch || !sim::is_on_device(memory, (height - 1) * pitch + width)) {
    return cudaErrorInvalidValue;
  }
  sim::enqueue(
      stream,
      [=] {
        for (size_t row = 0; row < height; ++row)
          std::memset(static_cast<std::byte*>(memory) + row * pitch, value, width);
      },
      sim::Tally::kCopy);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t stream) {
  return cudaMemset2DAsync(memory, bytes, value, bytes, 1, stream);
}
