#pragma once

#include <cstdint>
#include <vector>
#include "trainer/tensor/memory.h"
#include "trainer/tensor/tensor.h"

namespace lockstep {

/// The order in which a recurrent op visits the rows of a ragged tensor: the first row of every
/// sequence, then the second of those that have one, and so on. Sequences go longest first, so the
/// ones still going at any time are the first few, and each keeps its *place* among them.
class TimeSteps {
 public:
  struct Step {
    int64_t time = 0;
    /// The visit of place 0.
    int64_t first = 0;
    /// How many sequences are going, now and in the next step.
    int64_t count = 0;
    int64_t count_after = 0;
  };

  /// With `reverse`, each sequence is visited from its end.
  TimeSteps(Stream& stream, const Tensor& ragged, bool reverse);

  const std::vector<Step>& steps() const { return steps_; }
  /// The row of each visit, in the stream's scratch memory.
  const int32_t* rows() const { return rows_; }
  /// The sequence in each place, likewise.
  const int32_t* sequences() const { return sequences_; }

 private:
  std::vector<Step> steps_;
  int32_t* rows_;
  int32_t* sequences_;
};

}  // namespace lockstep

namespace lockstep::gpu {

/// The order of TimeSteps, worked out by kernels from the offsets. The host reads no length, so the
/// launches are the same for every batch of one capacity. It lives in scratch memory.
struct DeviceTimeSteps {
  /// Sorting by it puts the longest sequences first. It is its own inverse.
  LOCKSTEP_HOST_DEVICE static uint32_t key_of(uint32_t length) { return ~length; }

  /// By place: the key of the sequence's length, and the sequence.
  uint32_t* keys;
  int32_t* sequences;
  /// By time, up to and with the capacity of the rows: how many sequences are going, and the visit
  /// of place 0.
  int32_t* counts;
  int32_t* firsts;
  /// By visit.
  int32_t* rows;

  LOCKSTEP_HOST_DEVICE int64_t length_at(int64_t place) const { return key_of(keys[place]); }
  LOCKSTEP_HOST_DEVICE int64_t step_count() const { return length_at(0); }
  LOCKSTEP_HOST_DEVICE TimeSteps::Step step(int64_t time) const {
    return {time, firsts[time], counts[time], counts[time + 1]};
  }
};

/// One thread for each sequence of the capacity. Those that are not in use pass for empty ones.
struct KeyByLength {
  OffsetsView offsets;
  uint32_t* keys;
  int32_t* sequences;

  LOCKSTEP_HOST_DEVICE void operator()(int64_t i, int64_t /*column*/) const {
    const bool is_in_use = i < offsets.sequences.get();
    keys[i] = DeviceTimeSteps::key_of(is_in_use ? offsets.starts[i + 1] - offsets.starts[i] : 0);
    sequences[i] = static_cast<int32_t>(i);
  }
};

/// One thread for each time.
struct CountGoing {
  DeviceTimeSteps steps;
  int64_t places;

  LOCKSTEP_HOST_DEVICE void operator()(int64_t time, int64_t /*column*/) const {
    int64_t going = 0;
    int64_t first_ended = places;
    while (going < first_ended) {
      const int64_t middle = (going + first_ended) / 2;
      if (steps.length_at(middle) > time) {
        going = middle + 1;
      } else {
        first_ended = middle;
      }
    }
    steps.counts[time] = static_cast<int32_t>(going);
  }
};

/// One thread for each visit.
struct FindRow {
  DeviceTimeSteps steps;
  const int32_t* starts;
  int64_t row_capacity;
  bool reverse;

  LOCKSTEP_HOST_DEVICE void operator()(int64_t visit, int64_t /*column*/) const {
    const int64_t time = OffsetsView{{row_capacity}, steps.firsts}.sequence_of(visit);
    const int32_t sequence = steps.sequences[visit - steps.firsts[time]];
    steps.rows[visit] =
        static_cast<int32_t>(reverse ? starts[sequence + 1] - 1 - time : starts[sequence] + time);
  }
};

/// `level` must have room for at least one sequence.
template <class Backend>
DeviceTimeSteps schedule_time_steps(const Backend& backend, const Offsets& level, bool reverse) {
  const OffsetsView offsets = level.for_kernel();
  const RowCount rows = level.items().for_kernel();
  const auto places = static_cast<int32_t>(offsets.sequences.capacity);
  const auto times = static_cast<int32_t>(rows.capacity + 1);
  const auto numbers = [&](int64_t count) { return backend.template scratch<int32_t>(count); };
  const auto keys = [&] { return backend.template scratch<uint32_t>(places); };

  const KeyByLength unsorted{offsets, keys(), numbers(places)};
  const DeviceTimeSteps steps{keys(), numbers(places), numbers(times), numbers(times),
                              numbers(rows.capacity)};
  backend.for_each({places}, 1, unsorted);
  backend.sort_pairs(places, unsorted.keys, unsorted.sequences, steps.keys, steps.sequences);
  backend.for_each({times}, 1, CountGoing{steps, places});
  backend.exclusive_sum(times, steps.counts, steps.firsts);
  backend.for_each(rows, 1, FindRow{steps, offsets.starts, rows.capacity, reverse});
  return steps;
}

}  // namespace lockstep::gpu
