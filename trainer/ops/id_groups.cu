#include "trainer/ops/device_sort.h"

#include "trainer/ops/id_groups.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep::gpu {
namespace {

/// Keys are ids, read as unsigned. Unused positions and negative ids then sort to the end.
constexpr uint32_t kNoId = UINT32_MAX;

}  // namespace

IdGroups group_ids(Stream& stream, std::span<const Tensor> id_lists, const Tensor& distinct) {
  // One position more than the lists can fill, so that every group is followed by another key.
  const auto count = static_cast<int32_t>(distinct.spec().rows.capacity() + 1);
  auto* keys = stream.scratch<uint32_t>(count);
  auto* positions = stream.scratch<int32_t>(count);
  for_each(stream, {count}, 1, [=] __device__(int64_t i, int64_t /*column*/) {
    keys[i] = kNoId;
    positions[i] = static_cast<int32_t>(i);
  });
  uint32_t* list_keys = keys;
  for (const Tensor& list : id_lists) {
    const auto* ids = list.data<int32_t>();
    for_each(stream, rows_of(list), 1, [=] __device__(int64_t i, int64_t /*column*/) {
      if (ids[i] >= 0) list_keys[i] = ids[i];
    });
    list_keys += list.spec().rows.capacity();
  }

  auto* sorted = stream.scratch<uint32_t>(count);
  auto* members = stream.scratch<int32_t>(count);
  sort_pairs(stream, count, keys, positions, sorted, members);

  auto* opens_group = stream.scratch<int32_t>(count);
  auto* group_of = stream.scratch<int32_t>(count);
  for_each(stream, {count}, 1, [=] __device__(int64_t i, int64_t /*column*/) {
    opens_group[i] = i == 0 || sorted[i] != sorted[i - 1] ? 1 : 0;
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
