#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/range.h"
#include "comm/communicator.h"

namespace lockstep::comm {

/// What a sum needs of the device that its buffers are on.
struct Arithmetic {
  std::function<std::shared_ptr<float>(size_t count)> allocate;
  /// out = terms[0] + (terms[1] + (...)), element by element. `out` may be one of the terms, of
  /// which there are at most 32. It runs on a communicator's stream, or if that is null, in order
  /// with the caller's own work.
  std::function<void(void* stream, std::span<float> out, std::span<const float* const> terms)> add;
};

/// Sums one buffer over *lanes*, to the same bits however the lanes are dealt to ranks.
///
/// The additions follow one binary tree over the lanes' numbers, in which a left child is the
/// largest power of two that leaves something for the right: 7 lanes are ((0+1)+(2+3))+((4+5)+6).
/// A rank has a run of lanes, and fills the buffer with each in turn. It keeps the sum of each
/// *open* subtree, one that is whole and whose sibling is not, in a buffer of its own.
///
/// After a rank's last lane, the buffer is summed over the ranks one *bucket* at a time. Each rank
/// gets its slice of every open subtree, finishes the tree for that slice, and sends it to all.
/// With one subtree on each rank, that is the traffic of a ring allreduce.
class TreeSum {
 public:
  /// The communicator is null in a world of one, and has no more ranks than there are lanes. No
  /// bucket will have more than `largest_bucket` elements.
  TreeSum(std::span<float> buffer, int64_t lanes, int64_t largest_bucket,
          Communicator* communicator, Arithmetic arithmetic);

  Range my_lanes() const { return mine_; }

  /// Says that a part of the buffer holds this lane's values. Each element is passed once for each
  /// of this rank's lanes, in their order. For the last lane the part is a bucket, and the call is
  /// collective: the bucket holds the sum over all lanes once the communicator has been waited for.
  void add_lane(int64_t lane, Range part);

 private:
  void sum_over_ranks(Range bucket);

  /// An open subtree of some rank, once all lanes have run.
  struct Subtree {
    int rank;
    /// How many subtrees of all the lanes up to its end are open.
    size_t open_after;
  };

  std::span<float> buffer_;
  int64_t lanes_;
  int64_t largest_bucket_;
  Communicator* communicator_;
  Arithmetic arithmetic_;
  Range mine_;
  /// From left to right. The last open subtree of the last lane is in `buffer_` itself.
  std::vector<std::shared_ptr<float>> open_sums_;
  std::vector<Subtree> subtrees_;
  /// This rank's slice of one bucket, for each subtree of the other ranks.
  std::shared_ptr<float> received_;
};

}  // namespace lockstep::comm
