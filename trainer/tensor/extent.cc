#include "trainer/tensor/extent.h"

#include <optional>

#include "trainer/tensor/hidden_values.h"
#include "trainer/tensor/memory.h"

namespace lockstep {

struct Extent::State {
  Device device;
  Memory counter;
  /// Set when the host has written the counter.
  std::optional<int64_t> known_count;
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
  const auto narrow = static_cast<int32_t>(count);
  copy_bytes(state_->device, counter(), &narrow, sizeof(narrow));
  state_->known_count = count;
}

void Extent::copy_count_from(const Extent& other) const {
  copy_bytes(state_->device, counter(), other.counter(), sizeof(int32_t));
  state_->known_count = other.state_->known_count;
}

int32_t* Extent::counter() const { return reinterpret_cast<int32_t*>(state_->counter.get()); }

}  // namespace lockstep
