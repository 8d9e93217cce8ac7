#pragma once

#include <cstdint>
#include <vector>

#include "base/range.h"

namespace lockstep::data {

/// Where the next batch starts.
struct Position {
  int64_t epochs_done = 0;
  /// Of the epoch in progress.
  int64_t examples_done = 0;

  bool operator==(const Position&) const = default;
};

/// How steps go through an epoch of `epoch_size` items. Its last batch may be short.
class Pace {
 public:
  Pace(int64_t epoch_size, int64_t batch_size) : epoch_size_(epoch_size), batch_size_(batch_size) {}

  int64_t epoch_size() const { return epoch_size_; }
  /// Of the batch that starts at `position`.
  int64_t batch_size(Position position) const;
  Position after_batch(Position position) const;
  /// The start of the next epoch, for a position past the end of data that has shrunk.
  Position within(Position position) const {
    return position.examples_done < epoch_size_ ? position : Position{position.epochs_done + 1, 0};
  }
  /// Until `epochs` are done.
  int64_t steps_left(Position position, int64_t epochs) const;

 private:
  int64_t epoch_size_;
  int64_t batch_size_;
};

/// Decides the global batch of each step. Each epoch visits every example once, in an order that
/// depends on the seed and the epoch alone. There is no state and no table: any rank can compute
/// any part of any batch.
class Sampler : public Pace {
 public:
  Sampler(uint64_t seed, int64_t examples, int64_t batch_size)
      : Pace(examples, batch_size), seed_(seed) {}

  /// The examples in a part of the batch that starts at `position`.
  std::vector<int64_t> examples(Position position, Range part) const;

 private:
  uint64_t seed_;
};

}  // namespace lockstep::data
