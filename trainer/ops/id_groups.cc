#include "trainer/ops/id_groups.h"

#include <array>
#include <numeric>

namespace lockstep::cpu {
namespace {

struct Occurrence {
  int32_t id;
  int32_t position;
};

/// A stable radix sort by id, several times faster here than std::sort. Returns the one of the two
/// buffers that holds the result.
std::span<Occurrence> sort_by_id(std::span<Occurrence> items, std::span<Occurrence> spare,
                                 int64_t id_bits) {
  constexpr int kDigitBits = 11;
  constexpr int32_t kDigits = 1 << kDigitBits;
  for (int shift = 0; (id_bits >> shift) != 0; shift += kDigitBits) {
    const auto digit = [=](const Occurrence& item) { return (item.id >> shift) & (kDigits - 1); };
    std::array<int32_t, kDigits> next = {};
    for (const Occurrence& item : items) ++next[digit(item)];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
    for (const Occurrence& item : items) spare[next[digit(item)]++] = item;
    std::swap(items, spare);
  }
  return items;
}

}  // namespace

IdGroups group_ids(Stream& stream, std::span<const Tensor> id_lists, const Tensor& distinct) {
  const auto capacity = static_cast<size_t>(distinct.spec().rows.capacity());
  auto* items = stream.scratch<Occurrence>(capacity);
  size_t count = 0;
  int32_t position = 0;
  int32_t id_bits = 0;
  for (const Tensor& list : id_lists) {
    for (const int32_t id : std::span(list.data<int32_t>(), list.rows())) {
      if (id >= 0) {
        items[count++] = {id, position};
        id_bits |= id;
      }
      ++position;
    }
  }
  const std::span<const Occurrence> sorted =
      sort_by_id({items, count}, {stream.scratch<Occurrence>(capacity), count}, id_bits);

  auto* starts = stream.scratch<int32_t>(capacity + 1);
  auto* members = stream.scratch<int32_t>(capacity);
  auto* ids = distinct.data<int32_t>();
  int64_t groups = 0;
  for (size_t i = 0; i < count; ++i) {
    if (i == 0 || sorted[i].id != sorted[i - 1].id) {
      ids[groups] = sorted[i].id;
      starts[groups++] = static_cast<int32_t>(i);
    }
    members[i] = sorted[i].position;
  }
  starts[groups] = static_cast<int32_t>(count);
  distinct.spec().rows.set_count(groups);
  return {starts, members};
}

}  // namespace lockstep::cpu
