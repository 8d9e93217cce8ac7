#include "trainer/tensor/stream.h"

#include "trainer/tensor/gpu_runtime.h"

namespace lockstep {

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
  bytes = (bytes / kMemoryAlignment + 1) * kMemoryAlignment;
  if (scratch_used_ + bytes > scratch_size_) {
    // The new block also has room for what this kernel has taken so far, ready for its next run.
    scratch_size_ = 2 * (scratch_used_ + bytes);
    scratch_blocks_.push_back(allocate(device_, scratch_size_));
  }
  scratch_used_ += bytes;
  return scratch_blocks_.back().get() + scratch_used_ - bytes;
}

}  // namespace lockstep
