#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "trainer/tensor/extent.h"

namespace lockstep {

/// One level of offsets as a kernel sees it.
struct OffsetsView {
  RowCount sequences;
  /// Sequence i is items starts[i] up to, and without, starts[i + 1].
  const int32_t* starts = nullptr;

  /// The sequence that holds `item`.
  LOCKSTEP_HOST_DEVICE int64_t sequence_of(int64_t item) const {
    int64_t low = 0;
    int64_t high = sequences.get();
    while (high - low > 1) {
      const int64_t middle = (low + high) / 2;
      (starts[middle] <= item ? low : high) = middle;
    }
    return low;
  }
};

/// Cuts a run of items into sequences, which may be empty. Copies share their content.
class Offsets {
 public:
  /// With room for the extents' capacities, and no content yet.
  Offsets(Extent sequences, Extent items, Device device);

  /// Sets the content, and the counts of both extents. Throws an InputError unless `starts` begins
  /// at 0 and never falls, so kernels need not check.
  void assign(std::span<const int32_t> starts) const;

  const Extent& sequences() const;
  const Extent& items() const;
  const std::vector<int32_t>& on_host() const;
  OffsetsView for_kernel() const;

  /// Like varying extents, offsets are equal only to their own copies.
  bool operator==(const Offsets&) const = default;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// The levels of a ragged tensor, outermost first: none, one or two. The items of the last level
/// are the tensor's rows, and the items of an outer level are the inner level's sequences.
using Lod = std::vector<Offsets>;

/// Throws an InputError unless there are one or two levels that fit each other.
Lod make_lod(const std::vector<std::vector<int32_t>>& levels, Device device);
/// Likewise, for inputs of one batch, which share the varying extent of its `examples`.
Lod make_lod(const std::vector<std::vector<int32_t>>& levels, Device device, Extent examples);

}  // namespace lockstep
