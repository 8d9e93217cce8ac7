#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/group.h"
#include "trainer/graph/op.h"
#include "trainer/model/network.h"
#include "trainer/train/hardware.h"

namespace lockstep::job {

/// From the numbers of some local rows of a table to their values, in a new tensor.
using RowSource = std::function<Tensor(const Tensor& rows)>;

/// The traffic of some batches with the owners of sharded tables, in three rounds:
///
///   1. Each batch's distinct ids go to their owners. That needs no weights, so it can run ahead.
///   2. The owners send those rows, and the batch runs on them as on a small table.
///   3. Each batch's gradient, summed by id, goes back the way the rows came.
///
/// An owner gets the batches in the order of ranks, and so of lanes. What a rank sends follows from
/// its own batches, however many ranks there are. All but `inputs_for` and `keep_gradient` are
/// collective.
class RowExchange {
 public:
  /// Starts round 1. No rank has more than `most_batches`. The tables and the hardware must outlive
  /// it, and it must last until the communicator has been waited for.
  RowExchange(const std::vector<ShardedTable>& tables, const Hardware& hardware, Group& group,
              std::span<const data::Batch> batches, int64_t most_batches);

  /// Round 2, to its end. It takes a source for each table, and may be repeated.
  void fetch(const std::vector<RowSource>& sources);
  /// What the Network takes for a batch, after its features and states.
  Tensors inputs_for(size_t batch) const;

  /// `sums` has a row for each fetched one, and takes their place. That of the last batch must stay
  /// as it is until round 3 has ended.
  void keep_gradient(size_t batch, size_t table, const Tensor& sums);
  /// Starts round 3 for a table. The result has the batches' rows one after another, by their local
  /// numbers, once the communicator has been waited for.
  SparseRows send_gradients(size_t table);

 private:
  /// One end of a table's traffic: a batch's, or this rank's as an owner.
  struct End {
    /// Numbers of rows, among their owners' local ones.
    Tensor ids;
    Tensor rows;
    /// How many of these each owner has, or each batch of each rank.
    std::vector<int32_t> counts;
  };
  struct Request : End {
    /// The table's features, with each id as the number of its fetched row.
    Tensors features;
  };
  struct Traffic {
    std::vector<Request> requests;
    End service;
  };
  enum class Direction { kToOwners, kFromOwners };

  Request request_for(const ShardedTable& table, const data::Batch& batch) const;
  void move(const Traffic& traffic, Tensor End::* what, Direction direction) const;
  void wait() const;

  const std::vector<ShardedTable>& tables_;
  const Hardware& hardware_;
  int rank_;
  int ranks_;
  int64_t most_batches_;
  /// By table.
  std::vector<Traffic> traffic_;
};

/// From the gradient of a batch's `fetched` rows, a sum for each of them. These are the sums that
/// SumByLanes makes within a lane.
Tensor sum_by_fetched_row(const Gradient& gradient, const ShardedTable& table,
                          const Tensor& fetched);

/// How many rows a batch would fetch.
int64_t count_distinct_ids(const ShardedTable& table, const data::Batch& batch);

/// As an op: from one row on this rank to the rows of all. Collective, and it waits.
Tensor gather_over_ranks(const Tensor& row, comm::Communicator* communicator);

}  // namespace lockstep::job
