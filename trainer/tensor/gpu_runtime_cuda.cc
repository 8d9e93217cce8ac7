#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <utility>
#include "base/cuda_check.h"
#include "trainer/tensor/gpu_runtime.h"
#include "trainer/tensor/memory.h"

namespace lockstep::gpu {
namespace {

/// Copies from ordinary host memory to the GPU, in order with a stream's kernels and without
/// waiting for them, which CUDA promises only for pinned memory.
///
/// The bytes go into a ring of pinned segments. From there a small copy goes straight to its
/// destination. A large one crosses the bus on a stream of its own, beside earlier kernels, into a
/// twin of the ring on the GPU: those kernels may still be using the destination.
///
/// It lives as long as the process, and frees nothing.
class UploadRing {
 public:
  explicit UploadRing(cudaStream_t compute_stream);

  /// `from` may be reused at once. Waits only if the whole ring is still in use.
  void upload(void* to, const void* from, size_t bytes);

 private:
  static constexpr size_t kSegments = 4;
  static constexpr size_t kSegmentBytes = size_t{4} << 20;

  /// The offset of so many free bytes, at most a segment's.
  size_t reserve(size_t bytes);
  void upload_part(std::byte* to, const std::byte* from, size_t bytes);

  cudaStream_t compute_stream_;
  cudaStream_t bus_stream_ = nullptr;
  cudaEvent_t crossed_ = nullptr;
  /// Each follows the last copy out of its segment, and out of that segment's twin.
  std::array<cudaEvent_t, kSegments> drained_ = {};
  std::byte* pinned_ = nullptr;
  std::byte* twin_ = nullptr;

  std::mutex mutex_;
  size_t segment_ = 0;
  size_t used_ = 0;
};

UploadRing::UploadRing(cudaStream_t compute_stream) : compute_stream_(compute_stream) {
  check_cuda(cudaStreamCreateWithFlags(&bus_stream_, cudaStreamNonBlocking), "create a stream");
  const auto create = [](cudaEvent_t& event) {
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  };
  create(crossed_);
  std::ranges::for_each(drained_, create);
  void* memory = nullptr;
  check_cuda(cudaMallocHost(&memory, kSegments * kSegmentBytes), "allocate pinned memory");
  pinned_ = static_cast<std::byte*>(memory);
  check_cuda(cudaMalloc(&memory, kSegments * kSegmentBytes), "allocate memory");
  twin_ = static_cast<std::byte*>(memory);
}

void UploadRing::upload(void* to, const void* from, size_t bytes) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  check_cuda(cudaStreamIsCapturing(compute_stream_, &capture), "ask about a capture");
  if (capture != cudaStreamCaptureStatusNone) {
    // The graph would copy whatever the ring holds at each launch.
    throw RuntimeError("cannot copy from the host while a CUDA graph is being captured");
  }
  const std::scoped_lock lock(mutex_);
  for (size_t done = 0; done < bytes; done += kSegmentBytes) {
    upload_part(static_cast<std::byte*>(to) + done, static_cast<const std::byte*>(from) + done,
                std::min(bytes - done, kSegmentBytes));
  }
}

size_t UploadRing::reserve(size_t bytes) {
  if (used_ + bytes > kSegmentBytes) {
    check_cuda(cudaEventRecord(drained_[segment_], compute_stream_), "record an event");
    segment_ = (segment_ + 1) % kSegments;
    used_ = 0;
    // An event that was never recorded counts as complete.
    check_cuda(cudaEventSynchronize(drained_[segment_]), "run a kernel");
  }
  const size_t offset = segment_ * kSegmentBytes + used_;
  used_ += (bytes + kMemoryAlignment - 1) / kMemoryAlignment * kMemoryAlignment;
  return offset;
}

void UploadRing::upload_part(std::byte* to, const std::byte* from, size_t bytes) {
  // Below this, the bus takes less time than the further calls would.
  constexpr size_t kWorthOverlapping = size_t{128} << 10;
  const auto enqueue = [&](void* target, const void* source, cudaStream_t stream) {
    check_cuda(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream), "copy memory");
  };
  const size_t offset = reserve(bytes);
  std::memcpy(pinned_ + offset, from, bytes);
  if (bytes < kWorthOverlapping) {
    enqueue(to, pinned_ + offset, compute_stream_);
    return;
  }
  enqueue(twin_ + offset, pinned_ + offset, bus_stream_);
  check_cuda(cudaEventRecord(crossed_, bus_stream_), "record an event");
  check_cuda(cudaStreamWaitEvent(compute_stream_, crossed_), "wait for an event");
  enqueue(to, twin_ + offset, compute_stream_);
}

constexpr BadId kNoBadId{0, -1};

cudaStream_t process_stream() {
  static CUstream_st* const instance = [] {
    cudaStream_t created = nullptr;
    check_cuda(cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking), "create a stream");
    return created;
  }();
  return instance;
}

bool is_on_gpu(const void* address) {
  cudaPointerAttributes attributes = {};
  check_cuda(cudaPointerGetAttributes(&attributes, address), "look up an address");
  return attributes.type == cudaMemoryTypeDevice;
}

}  // namespace

void* stream() { return process_stream(); }

size_t free_bytes() {
  size_t free = 0;
  size_t total = 0;
  check_cuda(cudaMemGetInfo(&free, &total), "ask for the GPU's free memory");
  return free;
}

void* allocate(size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check_cuda(status, "allocate memory");
  return memory;
}

void release(void* memory) noexcept {
  cudaFree(memory);  // A kernel's failure stays, for the next checked call to report.
}

void copy(void* to, const void* from, size_t bytes) {
  if (!is_on_gpu(from)) {
    static UploadRing ring(process_stream());
    ring.upload(to, from, bytes);
    return;
  }
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, process_stream()), "copy memory");
}

void zero(void* memory, size_t bytes) {
  check_cuda(cudaMemsetAsync(memory, 0, bytes, process_stream()), "clear memory");
}

void synchronize() {
  check_cuda(cudaStreamSynchronize(process_stream()), "run a kernel");
  if (const BadId met = std::exchange(*bad_id(), kNoBadId); met.table_rows >= 0)
    throw InputError("id {} is outside a table of {} rows", met.id, met.table_rows);
}

BadId* bad_id() {
  static BadId* const instance = [] {
    void* memory = nullptr;
    check_cuda(cudaMallocHost(&memory, sizeof(BadId)), "allocate pinned memory");
    return new (memory) BadId(kNoBadId);
  }();
  return instance;
}

bool pin(void* memory, size_t bytes) {
  if (cudaHostRegister(memory, bytes, cudaHostRegisterDefault) == cudaSuccess) return true;
  cudaGetLastError();
  return false;
}

void unpin(void* memory) noexcept { cudaHostUnregister(memory); }

void push_range(const char* name) { nvtxRangePushA(name); }

void pop_range_when_idle() noexcept {
  cudaDeviceSynchronize();  // A failure stays, for the next checked call to report.
  nvtxRangePop();
}

}  // namespace lockstep::gpu
