#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "base/cuda_check.h"
#include "trainer/ops/device_sort.h"

namespace lockstep::gpu {
namespace {

/// An algorithm is called twice: once to size its working memory, and once to run.
template <class Algorithm>
void run_cub(Stream& stream, const Algorithm& algorithm) {
  auto* const native = static_cast<cudaStream_t>(stream.native());
  size_t bytes = 0;
  check_cuda(algorithm(nullptr, bytes, native), "plan a sort or scan");
  check_cuda(algorithm(stream.scratch<std::byte>(bytes), bytes, native), "sort or scan");
}

}  // namespace

void sort_pairs(Stream& stream, int32_t count, const uint32_t* keys, const int32_t* values,
                uint32_t* sorted_keys, int32_t* sorted_values) {
  run_cub(stream, [&](void* memory, size_t& bytes, cudaStream_t native) {
    return cub::DeviceRadixSort::SortPairs(memory, bytes, keys, sorted_keys, values, sorted_values,
                                           count, 0, 32, native);
  });
}

void exclusive_sum(Stream& stream, int32_t count, const int32_t* values, int32_t* sums) {
  run_cub(stream, [&](void* memory, size_t& bytes, cudaStream_t native) {
    return cub::DeviceScan::ExclusiveSum(memory, bytes, values, sums, count, native);
  });
}

}  // namespace lockstep::gpu
