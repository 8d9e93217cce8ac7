#pragma once

#include <functional>
#include <map>
#include <vector>
#include "base/group.h"
#include "comm/communicator.h"
#include "trainer/data/sampler.h"
#include "trainer/graph/op.h"

// Lanes are summed along one pairwise tree over their numbers, so the order of the additions never
// depends on which rank holds a lane. A subtree is named by its range of lanes.

namespace lockstep::job {

/// The first lane of the right child. The left child is as large a power of two as leaves one.
int64_t split_point(Range subtree);

/// The largest subtrees of the tree over `lanes` that lie wholly in `held`, from left to right.
std::vector<Range> subtrees_within(Range held, int64_t lanes);

/// The sum over `subtree`, where `known` gives the sum of a subtree or returns false to have it
/// split. Leaves are asked for from left to right, and only a path's worth of sums is alive at
/// once.
template <class Sum, class Known, class Add>
Sum sum_along_tree(Range subtree, const Known& known, const Add& add) {
  Sum sum;
  if (known(subtree, sum)) return sum;
  const int64_t split = split_point(subtree);
  const Sum left = sum_along_tree<Sum>({subtree.begin, split}, known, add);
  return add(left, sum_along_tree<Sum>({split, subtree.end}, known, add));
}

/// For each table, a list of sparse rows.
using SparseTables = std::vector<std::vector<SparseRows>>;

/// A tensor of this spec in the memory of `buffer`, from its element `offset` on.
Tensor view_into(const Tensor& buffer, int64_t offset, const Spec& spec);

/// One step's traffic between the ranks. All calls are collective, and only `finish` waits.
class GradientExchange {
 public:
  /// With `lanes` at 0, sums are added in whatever order the library chooses.
  GradientExchange(Group& group, comm::Communicator& communicator, int64_t lanes)
      : group_(group), communicator_(communicator), lanes_(lanes) {}

  /// Starts to sum a buffer over the ranks, and returns the tensor that will hold the sum. Without
  /// lanes it takes this rank's one part, and with them the sum of each of its subtrees.
  ///
  /// With lanes, each rank gets one slice of every subtree's sum and finishes the tree for it, and
  /// the slices are gathered. With one subtree a rank, that is the traffic of a ring allreduce.
  Tensor start_sum(const Tensors& parts);

  /// Replaces each table's list by one entry, which will hold the rows of all ranks in order.
  void start_gathering(SparseTables& tables);

  void finish();

 private:
  struct Tree {
    Tensor total;
    /// This rank's slice of each subtree's sum, by the subtree's lanes.
    std::map<std::pair<int64_t, int64_t>, Tensor> slices;
  };

  Tensor slice_of(const Tensor& buffer, int rank) const;
  void send(int peer, const Tensor& tensor);
  void start_transfers();

  Group& group_;
  comm::Communicator& communicator_;
  int64_t lanes_;
  std::vector<Tree> trees_;
  std::vector<comm::Transfer> sends_;
  std::vector<comm::Transfer> receives_;
  /// Keeps what is being sent alive.
  Tensors in_flight_;
};

}  // namespace lockstep::job
