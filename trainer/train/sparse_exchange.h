#pragma once

#include <vector>

#include "base/group.h"
#include "comm/communicator.h"
#include "trainer/graph/op.h"

namespace lockstep::job {

/// Gives every rank the gradient rows of all lanes, for each table, in the order of the lanes.
///
/// Nothing is summed on the way. The update sums each id's rows within each lane and then over the
/// lanes, whichever rank ran them. And the rows of a pooled embedding travel as they are
/// made: one for each sequence, which its tokens share.
class SparseExchange {
 public:
  /// The communicator is null in a world of one.
  SparseExchange(size_t tables, int64_t lanes, Device device, comm::Communicator* communicator);

  void begin_step();
  /// Takes rows with sources for each table. Those of a rank's only lane must last for the step.
  void add_lane(const std::vector<SparseRows>& tables);
  /// Collective. The result lasts until the next step, and is filled once the communicator has been
  /// waited for.
  std::vector<SparseRows> gather(Group& group);
  /// Those of a table's gathered rows. It is the same tensor in every step, or undefined if there
  /// is one lane.
  const Tensor& lane_starts(size_t table) const { return lane_starts_[table]; }

 private:
  struct Counts {
    int64_t ids = 0;
    int64_t values = 0;

    Counts operator+(Counts other) const { return {ids + other.ids, values + other.values}; }
  };

  /// Rows whose memory is kept from step to step.
  class RowList {
   public:
    Counts counts() const { return counts_; }
    const SparseRows& rows() const { return rows_; }

    void clear() { counts_ = {}; }
    /// Keeps the rows that it has. `like` gives the device and the shape of a row.
    void grow_to(Counts counts, const SparseRows& like);
    /// Copies `part` to the place that follows so many ids and values.
    void put(const SparseRows& part, Counts after) const;

   private:
    SparseRows rows_;
    Counts counts_;
  };

  static Counts counts_of(const SparseRows& rows) { return {rows.ids.rows(), rows.values.rows()}; }

  int64_t lanes_;
  bool has_one_lane_;
  comm::Communicator* communicator_;
  /// By table: this rank's rows; their memory, if it has several lanes; and all ranks' rows.
  std::vector<SparseRows> mine_;
  std::vector<RowList> my_lists_;
  std::vector<RowList> all_;
  Tensors lane_starts_;
  /// Of each table in each of this rank's lanes so far.
  std::vector<Counts> my_counts_;
};

}  // namespace lockstep::job
