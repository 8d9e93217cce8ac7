#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include "base/cuda_check.h"
#include "trainer/kernels/launch.cuh"
#include "trainer/kernels/sort.h"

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

namespace {

/// Keys are ids, read as unsigned. Unused positions and negative ids then sort to the end.
constexpr uint32_t kNoId = UINT32_MAX;

}  // namespace

IdGroups group_ids(Stream& stream, std::span<const Tensor> id_lists, const Tensor& distinct,
                   const int32_t* names, const Tensor& lane_starts) {
  // One position more than the lists can fill, so that every group is followed by another key.
  const auto count = static_cast<int32_t>(distinct.spec().rows.capacity() + 1);
  auto* keys = stream.scratch<uint32_t>(count);
  auto* positions = stream.scratch<int32_t>(count);
  int64_t first = 0;
  for (const Tensor& list : id_lists) {
    const auto* ids = list.data<int32_t>();
    const RowCount rows = rows_of(list);
    // The one position too many is the next list's first, or the last of all.
    for_each(stream, {rows.capacity + 1}, 1, [=] __device__(int64_t i, int64_t /*column*/) {
      const bool is_id = i < rows.get() && ids[i] >= 0;
      const int64_t position = first + i;
      keys[position] = is_id ? ids[i] : kNoId;
      positions[position] =
          is_id && names != nullptr ? names[position] : static_cast<int32_t>(position);
    });
    first += rows.capacity;
  }
  auto* sorted = stream.scratch<uint32_t>(count);
  auto* members = stream.scratch<int32_t>(count);
  sort_pairs(stream, count, keys, positions, sorted, members);

  auto* opens_group = stream.scratch<int32_t>(count);
  auto* group_of = stream.scratch<int32_t>(count);
  const OffsetsView lanes = lane_starts.defined()
                                ? OffsetsView{{lane_starts.rows() - 1}, lane_starts.data<int32_t>()}
                                : OffsetsView{{1}};
  for_each(stream, {count}, 1, [=] __device__(int64_t i, int64_t /*column*/) {
    const bool opens =
        i == 0 || sorted[i] != sorted[i - 1] ||
        (sorted[i] != kNoId && lanes.sequence_of(members[i]) != lanes.sequence_of(members[i - 1]));
    opens_group[i] = opens ? 1 : 0;
  });
  exclusive_sum(stream, count, opens_group, group_of);

  auto* starts = stream.scratch<int32_t>(count);
  auto* ids = distinct.data<int32_t>();
  int32_t* groups = distinct.spec().rows.counter();
  for_each(stream, {count}, 1, [=] __device__(int64_t i, int64_t /*column*/) {
    if (opens_group[i] == 0) return;
    starts[group_of[i]] = static_cast<int32_t>(i);
    if (sorted[i] == kNoId) {
      *groups = group_of[i];
    } else {
      ids[group_of[i]] = static_cast<int32_t>(sorted[i]);
    }
  });
  return {starts, members};
}

}  // namespace lockstep::gpu
