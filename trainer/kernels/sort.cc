#include "trainer/kernels/sort.h"

#include <array>
#include <numeric>

#include "trainer/kernels/parallel.h"

// Each thread picks out and sorts the ids of one range. There is only one right result, so here
// the cut may follow the thread count.

namespace lockstep::cpu {
namespace {

using IdLists = std::vector<std::span<const int32_t>>;

struct Occurrence {
  int32_t id;
  int32_t member;
};

struct IdRange {
  int64_t lowest = 0;
  int64_t size = 0;
  /// How many occurrences, and how many groups, the ranges before this one have.
  int64_t first_member = 0;
  int64_t first_group = 0;
  std::span<const Occurrence> sorted;
  int64_t groups = 0;
};

/// A stable radix sort by id, several times faster here than std::sort. Returns the one of the two
/// buffers that holds the result.
std::span<Occurrence> sort_by_id(std::span<Occurrence> items, std::span<Occurrence> spare,
                                 const IdRange& range) {
  constexpr int kDigitBits = 11;
  constexpr int32_t kDigits = 1 << kDigitBits;
  const auto lowest = static_cast<int32_t>(range.lowest);
  for (int shift = 0; ((range.size - 1) >> shift) > 0; shift += kDigitBits) {
    const auto digit = [=](const Occurrence& item) {
      return ((item.id - lowest) >> shift) & (kDigits - 1);
    };
    std::array<int32_t, kDigits> next = {};
    for (const Occurrence& item : items) ++next[digit(item)];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
    for (const Occurrence& item : items) spare[next[digit(item)]++] = item;
    std::swap(items, spare);
  }
  return items;
}

/// May write one item past those that it returns.
std::span<Occurrence> pick_out(const IdLists& lists, const int32_t* names, const IdRange& range,
                               Occurrence* items) {
  const int64_t lowest = range.lowest;
  const auto size = static_cast<uint64_t>(range.size);
  size_t count = 0;
  for (int32_t position = 0; const std::span<const int32_t> list : lists) {
    for (const int32_t id : list) {
      items[count] = {id, names != nullptr ? names[position] : position};
      count += static_cast<uint64_t>(id - lowest) < size ? 1 : 0;
      ++position;
    }
  }
  return {items, count};
}

int64_t count_below(const IdLists& lists, int64_t limit) {
  int32_t count = 0;
  for (const std::span<const int32_t> list : lists) {
    for (const int32_t id : list)
      count += static_cast<uint32_t>(id) < static_cast<uint32_t>(limit) ? 1 : 0;
  }
  return count;
}

std::vector<IdRange> cut_into_ranges(const IdLists& lists) {
  constexpr int64_t kMostRanges = 8;  // Each reads all the ids.
  constexpr int64_t kIdsWorthARange = 4096;
  int64_t count = 0;
  int32_t largest = 0;
  with_vector_width([&]<int>() {
    for (const std::span<const int32_t> list : lists) {
      count += std::ssize(list);
      largest = reduce(
          std::ssize(list), largest, [=](int64_t i) { return list[i]; },
          [](int32_t a, int32_t b) { return std::max(a, b); });
    }
  });
  const int64_t parts =
      std::min({int64_t{thread_count()}, kMostRanges, count / kIdsWorthARange + 1});
  const int64_t size = largest / parts + 1;
  std::vector<IdRange> ranges;
  for (int64_t lowest = 0; lowest <= largest; lowest += size) ranges.push_back({lowest, size});
  return ranges;
}

}  // namespace

IdGroups group_ids(Stream& stream, std::span<const Tensor> id_lists, const Tensor& distinct,
                   const int32_t* names) {
  IdLists lists;
  for (const Tensor& list : id_lists) lists.emplace_back(list.data<int32_t>(), list.rows());
  std::vector<IdRange> ranges = cut_into_ranges(lists);
  const int64_t capacity = distinct.spec().rows.capacity();
  auto* items = stream.scratch<Occurrence>(capacity + ranges.size());
  auto* spare = stream.scratch<Occurrence>(capacity);
  for_each_task(std::ssize(ranges), [&](int64_t index) {
    IdRange& range = ranges[index];
    range.first_member = count_below(lists, range.lowest);
    const std::span<Occurrence> mine =
        pick_out(lists, names, range, items + range.first_member + index);
    const std::span<const Occurrence> sorted =
        sort_by_id(mine, {spare + range.first_member, mine.size()}, range);
    int64_t groups = sorted.empty() ? 0 : 1;
    for (size_t i = 1; i < sorted.size(); ++i) groups += sorted[i].id != sorted[i - 1].id ? 1 : 0;
    range.sorted = sorted;
    range.groups = groups;
  });

  int64_t groups = 0;
  for (IdRange& range : ranges) range.first_group = std::exchange(groups, groups + range.groups);
  auto* starts = stream.scratch<int32_t>(capacity + 1);
  auto* members = stream.scratch<int32_t>(capacity);
  auto* ids = distinct.data<int32_t>();
  starts[0] = 0;
  for_each_task(std::ssize(ranges), [&](int64_t index) {
    const IdRange range = ranges[index];
    int64_t group = range.first_group - 1;
    auto member = static_cast<int32_t>(range.first_member);
    for (int32_t previous = -1; const Occurrence item : range.sorted) {
      group += std::exchange(previous, item.id) != item.id ? 1 : 0;
      ids[group] = item.id;
      members[member] = item.member;
      starts[group + 1] = ++member;
    }
  });
  distinct.spec().rows.set_count(groups);
  return {starts, members};
}

}  // namespace lockstep::cpu
