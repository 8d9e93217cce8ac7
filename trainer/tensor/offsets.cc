#include "trainer/tensor/offsets.h"

#include <algorithm>

#include "trainer/tensor/hidden_values.h"
#include "trainer/tensor/memory.h"

namespace lockstep {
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
  state_->host_starts.assign(starts.begin(), starts.end());
  copy_bytes(state_->device, state_->starts.get(), starts.data(), starts.size_bytes());
}

const Extent& Offsets::sequences() const { return state_->sequences; }
const Extent& Offsets::items() const { return state_->items; }
const std::vector<int32_t>& Offsets::on_host() const {
  refuse_while_tracing("the values of offsets");
  return state_->host_starts;
}

OffsetsView Offsets::for_kernel() const {
  return {state_->sequences.for_kernel(), reinterpret_cast<const int32_t*>(state_->starts.get())};
}

Lod make_lod(const std::vector<std::vector<int32_t>>& levels, Device device) {
  check_levels(levels);
  return make_lod(levels, device, Extent::varying(std::ssize(levels.front()) - 1, device));
}

Lod make_lod(const std::vector<std::vector<int32_t>>& levels, Device device, Extent examples) {
  check_levels(levels);
  Lod lod;
  Extent sequences = std::move(examples);
  for (const std::vector<int32_t>& starts : levels) {
    if (std::ssize(starts) - 1 != sequences.count()) {
      throw InputError("offsets for {} sequences do not fit the {} of the level above",
                       starts.size() - 1, sequences.count());
    }
    lod.emplace_back(sequences, Extent::up_to(ladder_capacity(starts.back()), device), device)
        .assign(starts);
    sequences = lod.back().items();
  }
  return lod;
}

}  // namespace lockstep
