#include "trainer/kernels/sort.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "base/range.h"
#include "trainer/kernels/parallel.h"

// A stable radix sort. The ids' highest bits deal them into *bins* that fit the first-level cache,
// and each bin is then sorted by itself. There is only one right result, so here the cut may follow
// the thread count.

namespace lockstep::cpu {
namespace {

constexpr int kMostDigitBits = 9;
using Counters = std::array<int32_t, 1 << kMostDigitBits>;

template <class Id>
struct Occurrence {
  Id id;
  int32_t member;
};

/// A run of one list, which one thread deals out.
template <class Id>
struct Run {
  std::span<const Id> ids;
  int32_t first_position;
  /// For each bin: how many it gets from this run, and then where the next goes.
  Counters next = {};
};

template <class Id>
struct Bin {
  Range members;
  const Occurrence<Id>* sorted = nullptr;
  /// How many it has, and then how many the bins before it have.
  int64_t groups = 0;
};

template <class Id>
std::vector<Run<Id>> cut_into_runs(std::span<const Tensor> id_lists) {
  constexpr int64_t kIdsWorthARun = 4096;
  std::vector<Run<Id>> runs;
  for (int64_t position = 0; const Tensor& list : id_lists) {
    const std::span<const Id> ids(list.data<Id>(), list.rows());
    const int64_t parts = std::min<int64_t>(thread_count(), list.rows() / kIdsWorthARun + 1);
    for (int64_t part = 0; part < parts; ++part) {
      const Range run = share_of(list.rows(), part, parts);
      runs.push_back(
          {ids.subspan(run.begin, run.size()), static_cast<int32_t>(position + run.begin)});
    }
    position += list.rows();
  }
  return runs;
}

/// Sorts by the ids' lowest `bits`. Returns the one of the two buffers that holds the result.
template <class Item>
const Item* sort_bin(Item* items, Item* spare, int64_t count, int bits) {
  const int passes = (bits + kMostDigitBits - 1) / kMostDigitBits;
  for (int pass = 0; pass < passes && count > 1; ++pass) {
    const int shift = bits * pass / passes;
    const int32_t digits = 1 << (bits * (pass + 1) / passes - shift);
    const auto digit = [=](Item item) { return (item.id >> shift) & (digits - 1); };
    Counters next;
    std::fill_n(next.begin(), digits, 0);
    for (int64_t i = 0; i < count; ++i) ++next[digit(items[i])];
    std::exclusive_scan(next.begin(), next.begin() + digits, next.begin(), 0);
    for (int64_t i = 0; i < count; ++i) spare[next[digit(items[i])]++] = items[i];
    std::swap(items, spare);
  }
  return items;
}

template <class Id>
Sorted<Id> sort_lists(Stream& stream, std::span<const Tensor> id_lists, const int32_t* names) {
  constexpr int64_t kIdsInABin = 2048;
  std::vector<Run<Id>> runs = cut_into_runs<Id>(id_lists);
  int64_t count = 0;
  Id largest = 0;
  with_vector_width([&]<int>() {
    for (const Run<Id>& run : runs) {
      count += std::ssize(run.ids);
      largest = reduce(
          std::ssize(run.ids), largest, [ids = run.ids](int64_t i) { return ids[i]; },
          [](Id a, Id b) { return std::max(a, b); });
    }
  });
  const auto width_of = [](uint64_t number) { return static_cast<int>(std::bit_width(number)); };
  const int bin_bits = std::min({width_of(count / kIdsInABin), width_of(largest), kMostDigitBits});
  const int low_bits = width_of(largest) - bin_bits;
  const int64_t run_cost = 8 * count / std::ssize(runs);
  for_each(std::ssize(runs), run_cost, [&, low_bits](int64_t index) {
    Run<Id>& run = runs[index];
    for (const Id id : run.ids) {
      if (id >= 0) ++run.next[id >> low_bits];
    }
  });

  std::vector<Bin<Id>> bins(size_t{1} << bin_bits);
  int32_t dealt = 0;
  for (size_t bin = 0; bin < bins.size(); ++bin) {
    const int32_t first = dealt;
    for (Run<Id>& run : runs) dealt += std::exchange(run.next[bin], dealt);
    bins[bin].members = {first, dealt};
  }
  int64_t capacity = 0;
  for (const Tensor& list : id_lists) capacity += list.spec().rows.capacity();
  auto* items = stream.scratch<Occurrence<Id>>(capacity);
  for_each(std::ssize(runs), run_cost, [&, items, names, low_bits](int64_t index) {
    Run<Id>& run = runs[index];
    for (int32_t position = run.first_position; const Id id : run.ids) {
      if (id >= 0)
        items[run.next[id >> low_bits]++] = {id, names != nullptr ? names[position] : position};
      ++position;
    }
  });

  auto* spare = stream.scratch<Occurrence<Id>>(capacity);
  const int64_t bin_cost = 16 * count / std::ssize(bins);
  for_each(std::ssize(bins), bin_cost, [&, items, spare, low_bits](int64_t index) {
    const Range members = bins[index].members;
    const Occurrence<Id>* sorted =
        sort_bin(items + members.begin, spare + members.begin, members.size(), low_bits);
    int64_t groups = members.size() > 0 ? 1 : 0;
    for (int64_t i = 1; i < members.size(); ++i) groups += sorted[i].id != sorted[i - 1].id ? 1 : 0;
    bins[index] = {members, sorted, groups};
  });

  int64_t groups = 0;
  for (Bin<Id>& bin : bins) groups += std::exchange(bin.groups, groups);
  auto* starts = stream.scratch<int32_t>(capacity + 1);
  auto* members = stream.scratch<int32_t>(capacity);
  auto* ids = stream.scratch<Id>(capacity);
  starts[0] = 0;
  for_each(std::ssize(bins), bin_cost, [&, starts, members, ids](int64_t index) {
    const Bin<Id> bin = bins[index];
    int64_t group = bin.groups - 1;
    auto member = static_cast<int32_t>(bin.members.begin);
    for (Id previous = -1; const Occurrence<Id> item : std::span(bin.sorted, bin.members.size())) {
      group += std::exchange(previous, item.id) != item.id ? 1 : 0;
      ids[group] = item.id;
      members[member] = item.member;
      starts[group + 1] = ++member;
    }
  });
  return {{starts, members}, groups, ids};
}

}  // namespace

template <class Id>
Sorted<Id> sort_ids(Stream& stream, std::span<const Tensor> id_lists, const int32_t* names) {
  return sort_lists<Id>(stream, id_lists, names);
}
template Sorted<int32_t> sort_ids(Stream&, std::span<const Tensor>, const int32_t*);
template Sorted<int64_t> sort_ids(Stream&, std::span<const Tensor>, const int32_t*);

}  // namespace lockstep::cpu
