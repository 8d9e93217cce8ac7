#pragma once

#include <cstdint>
#include "trainer/tensor/memory.h"
#include "trainer/tensor/tensor.h"

// CUB's algorithms, behind plain functions because its headers are slow to compile.

namespace lockstep::gpu {

/// Stable.
void sort_pairs(Stream& stream, int32_t count, const uint32_t* keys, const int32_t* values,
                uint32_t* sorted_keys, int32_t* sorted_values);

/// sums[i] is the sum of the values before values[i].
void exclusive_sum(Stream& stream, int32_t count, const int32_t* values, int32_t* sums);

}  // namespace lockstep::gpu

namespace lockstep {

/// The positions of a list of ids, grouped by id. Groups are in the order of their ids, and
/// positions rise within each, so a group's rows are in one order on every device.
/// It lives in the stream's scratch memory.
struct IdGroups {
  /// Group g is members[starts[g]] up to, and without, members[starts[g + 1]].
  const int32_t* starts;
  const int32_t* members;
};

// Both group the concatenation of `id_lists`, and leave negative ids out. With `names`, a member is
// the name of its position, and the order is still that of positions.

namespace cpu {

template <class Id>
struct Sorted : IdGroups {
  int64_t groups;
  /// Of each group.
  const Id* ids;
};
using SortedIds = Sorted<int32_t>;

/// For ids of 32 or 64 bits.
template <class Id = int32_t>
Sorted<Id> sort_ids(Stream& stream, std::span<const Tensor> id_lists,
                    const int32_t* names = nullptr);

}  // namespace cpu

namespace gpu {

/// Here a list takes up as many positions as its capacity. Writes each group's id to `distinct`,
/// and sets the count of its extent. With `lane_starts`, as SparseRows has them, an id has a group
/// for each lane that its names are in.
IdGroups group_ids(Stream& stream, std::span<const Tensor> id_lists, const Tensor& distinct,
                   const int32_t* names = nullptr, const Tensor& lane_starts = {});

}  // namespace gpu
}  // namespace lockstep
