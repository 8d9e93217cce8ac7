#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>
#include "trainer/tensor/device.h"

namespace lockstep {

/// A row count as a kernel sees it. `get` works on the device that the extent belongs to.
struct RowCount {
  int64_t capacity = 0;
  const int32_t* live = nullptr;

  LOCKSTEP_HOST_DEVICE int64_t get() const { return live != nullptr ? *live : capacity; }
};

/// The leading dimension of a tensor.
///
/// A *fixed* extent is a plain number, such as the height of a table. A *varying* one, such as the
/// number of tokens in a batch, has a count that lives in device memory and a capacity that buffers
/// are sized for. Ops hand it from input to output, so tensors with the same rows share one object,
/// and work that was prepared for one batch can run on the next once the count is set.
///
/// A count or offsets that the host sets go to the GPU only when `for_kernel` asks for them, and
/// only if they have changed.
class Extent {
 public:
  Extent(int64_t fixed = 0) : capacity_(fixed) {}  // NOLINT(google-explicit-constructor)

  /// With the capacity that the ladder gives `count`.
  static Extent varying(int64_t count, Device device);
  /// The count is still to be set, by `set_count` or by a kernel through `counter`.
  static Extent up_to(int64_t capacity, Device device);

  bool is_varying() const { return state_ != nullptr; }
  int64_t capacity() const { return capacity_; }
  /// Waits for the GPU if a kernel there decides the count.
  int64_t count() const;
  RowCount for_kernel() const;

  /// These need a varying extent, and act on all its copies.
  void set_count(int64_t count) const;
  /// Never waits for the GPU. The other's count must fit this capacity.
  void copy_count_from(const Extent& other) const;
  int32_t* counter() const;

  /// Varying extents are equal only to their own copies: counts that agree today may not tomorrow.
  bool operator==(const Extent&) const = default;

 private:
  struct State;

  int64_t capacity_;
  std::shared_ptr<State> state_;
};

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
using OffsetLevels = std::vector<Offsets>;

/// Throws an InputError unless there are one or two levels that fit each other.
OffsetLevels make_levels(const std::vector<std::vector<int32_t>>& levels, Device device);
/// Likewise, for inputs of one batch, which share the varying extent of its `examples`.
OffsetLevels make_levels(const std::vector<std::vector<int32_t>>& levels, Device device,
                         Extent examples);

}  // namespace lockstep
