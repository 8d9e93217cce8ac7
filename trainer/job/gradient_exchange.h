#pragma once

#include <vector>

#include "base/group.h"
#include "comm/communicator.h"
#include "trainer/graph/backward.h"

namespace lockstep::job {

/// For each table, a list of sparse rows.
using SparseTables = std::vector<std::vector<SparseRows>>;

/// A tensor of this spec in the memory of `buffer`, from its element `offset` on.
Tensor view_into(const Tensor& buffer, int64_t offset, const Spec& spec);

/// One step's traffic between the ranks. Call `gather_rows`, and then one of the other two, which
/// carries the rows along. All are collective.
///
/// Once a collective has started, nothing but `wait` may follow it. A count, a copy or an
/// allocation can wait for the GPU, which would wait for a lost peer with no deadline.
class GradientExchange {
 public:
  GradientExchange(Group& group, comm::Communicator& communicator)
      : group_(group), communicator_(communicator) {}

  /// Replaces each table's list by one entry, which will hold the rows of all ranks in order.
  void gather_rows(SparseTables& tables);

  /// Sums the buffer over the ranks, in place, in whatever order the library chooses.
  Tensor allreduce(const Tensor& buffer);

  /// Takes the sums of this rank's subtrees of lanes, and returns the sum of the whole tree. Each
  /// rank gets one slice of every subtree's sum and finishes the tree for it, and the slices are
  /// gathered. With one subtree a rank, that is the traffic of a ring allreduce.
  Tensor finish_tree(const Tensors& subtree_sums, int64_t lanes);

 private:
  void run_transfers();

  Group& group_;
  comm::Communicator& communicator_;
  std::vector<comm::Transfer> sends_;
  std::vector<comm::Transfer> receives_;
  /// Keeps the rows that are being sent alive.
  SparseTables sent_rows_;
};

}  // namespace lockstep::job
