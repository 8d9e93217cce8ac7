#include "trainer/tensor/extent.h"
#include <algorithm>
#include <optional>
#include <utility>
#include "trainer/tensor/memory.h"
#include "trainer/tensor/tensor.h"

namespace lockstep {

struct Extent::State {
  Device device;
  Memory counter;
  /// Set when the host has decided the count.
  std::optional<int64_t> known_count;
  /// Whether the counter lags behind that.
  bool is_stale = false;
};

Extent Extent::varying(int64_t count, Device device) {
  Extent extent = up_to(ladder_capacity(count), device);
  extent.set_count(count);
  return extent;
}

Extent Extent::up_to(int64_t capacity, Device device) {
  if (capacity > INT32_MAX) throw InputError("{} rows are too many for one batch", capacity);
  Extent extent(capacity);
  extent.state_ = std::make_shared<State>(State{device, allocate(device, sizeof(int32_t))});
  return extent;
}

int64_t Extent::count() const {
  if (!state_) return capacity_;
  refuse_while_tracing("a row count that varies");
  if (const std::optional<int64_t> known = state_->known_count) return *known;
  int32_t count = 0;
  copy_bytes_to_host(state_->device, &count, counter(), sizeof(count));
  return count;
}

RowCount Extent::for_kernel() const { return {capacity_, state_ ? counter() : nullptr}; }

void Extent::set_count(int64_t count) const {
  if (count < 0 || count > capacity_) {
    throw InputError("{} rows do not fit a capacity of {}", count, capacity_);
  }
  state_->is_stale |= std::exchange(state_->known_count, count) != count;
  if (state_->device == Device::kCpu) counter();
}

void Extent::copy_count_from(const Extent& other) const {
  if (const std::optional<int64_t> known = other.state_->known_count) {
    set_count(*known);
    return;
  }
  state_->known_count.reset();
  state_->is_stale = false;
  copy_bytes(state_->device, counter(), other.counter(), sizeof(int32_t));
}

int32_t* Extent::counter() const {
  if (state_->is_stale) {
    const auto count = static_cast<int32_t>(state_->known_count.value_or(0));
    copy_bytes(state_->device, state_->counter.get(), &count, sizeof(count));
    state_->is_stale = false;
  }
  return reinterpret_cast<int32_t*>(state_->counter.get());
}

namespace {

void check_starts(std::span<const int32_t> starts) {
  if (starts.empty() || starts.front() != 0) throw InputError("offsets must start at 0");
  if (const auto fall = std::ranges::adjacent_find(starts, std::greater()); fall != starts.end()) {
    throw InputError("offsets must never fall, but {} follows {}", fall[1], fall[0]);
  }
}

void check_levels(const std::vector<std::vector<int32_t>>& levels) {
  if (levels.empty() || levels.size() > 2) {
    throw InputError("a ragged tensor has one or two levels of offsets, not {}", levels.size());
  }
  for (const std::vector<int32_t>& starts : levels) check_starts(starts);
}

}  // namespace

struct Offsets::State {
  Extent sequences;
  Extent items;
  Device device;
  Memory starts;
  std::vector<int32_t> host_starts;
  /// Whether `starts` lags behind those.
  bool is_stale = false;
};

Offsets::Offsets(Extent sequences, Extent items, Device device) {
  if (!sequences.is_varying() || !items.is_varying()) {
    throw InputError("offsets need varying extents");
  }
  Memory starts = allocate(device, (sequences.capacity() + 1) * sizeof(int32_t));
  state_ = std::make_shared<State>(
      State{std::move(sequences), std::move(items), device, std::move(starts)});
}

void Offsets::assign(std::span<const int32_t> starts) const {
  check_starts(starts);
  state_->sequences.set_count(std::ssize(starts) - 1);
  state_->items.set_count(starts.back());
  if (std::ranges::equal(starts, state_->host_starts)) return;
  state_->host_starts.assign(starts.begin(), starts.end());
  state_->is_stale = true;
  if (state_->device == Device::kCpu) for_kernel();
}

const Extent& Offsets::sequences() const { return state_->sequences; }
const Extent& Offsets::items() const { return state_->items; }
const std::vector<int32_t>& Offsets::on_host() const {
  refuse_while_tracing("the values of offsets");
  return state_->host_starts;
}

OffsetsView Offsets::for_kernel() const {
  if (state_->is_stale) {
    const std::span<const int32_t> starts = state_->host_starts;
    copy_bytes(state_->device, state_->starts.get(), starts.data(), starts.size_bytes());
    state_->is_stale = false;
  }
  return {state_->sequences.for_kernel(), reinterpret_cast<const int32_t*>(state_->starts.get())};
}

OffsetLevels make_levels(const std::vector<std::vector<int32_t>>& levels, Device device) {
  check_levels(levels);
  return make_levels(levels, device, Extent::varying(std::ssize(levels.front()) - 1, device));
}

OffsetLevels make_levels(const std::vector<std::vector<int32_t>>& levels, Device device,
                         Extent examples) {
  check_levels(levels);
  OffsetLevels made;
  Extent sequences = std::move(examples);
  for (const std::vector<int32_t>& starts : levels) {
    if (std::ssize(starts) - 1 != sequences.count()) {
      throw InputError("offsets for {} sequences do not fit the {} of the level above",
                       starts.size() - 1, sequences.count());
    }
    made.emplace_back(sequences, Extent::up_to(ladder_capacity(starts.back()), device), device)
        .assign(starts);
    sequences = made.back().items();
  }
  return made;
}

}  // namespace lockstep
