#pragma once

#include "trainer/graph/op.h"
#include "trainer/kernels/sort.h"
#include "trainer/ops/pool.h"

namespace lockstep {

/// (table, ids) -> the table's row for each id, with the offsets of the ids.
///
/// The table's gradient is sparse. An id outside the table is an InputError. A GPU throws it at its
/// next wait, and until then gives a row of NaN, which keeps an update from happening.
///
/// The table's rows may vary, as those do that are fetched for a batch. I64 ids can be traced and
/// saved, but no kernel here takes them: such a table is sharded, or mapped from its file.
struct Embedding {
  static constexpr OpInfo info{.name = "embedding", .saved_inputs = {1}, .takes_shared_rows = true};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// Embedding with a dense gradient, for a small table of which a step uses most, or a few rows
/// often.
struct DenseEmbedding : Embedding {
  static constexpr OpInfo info{.name = "dense_embedding", .saved_inputs = {1}};

  Gradients vjp(const Backward& b) const;
};

/// Rows of an id and the bits of its weight -> (the ids, rows that have the weight `width` times).
struct UnpackIds {
  int64_t width = 1;

  static constexpr OpInfo info{.name = "unpack_ids"};
  static constexpr auto attributes = std::tuple{AttributeField{"width", &UnpackIds::width}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor embedding(const Tensor& table, const Tensor& ids);
Tensor dense_embedding(const Tensor& table, const Tensor& ids);

/// The table's row for each id times its weight. `pairs` is as UnpackIds takes it.
Tensor weighted_embedding(const Tensor& table, const Tensor& pairs);

/// For CPU kernels: throws an InputError unless every id is a row of `table`.
void check_ids(const Tensor& ids, const Tensor& table);

LOCKSTEP_HOST_DEVICE inline bool is_row(int32_t id, int64_t rows) { return id >= 0 && id < rows; }

// Ops on the sparse gradients of tables.

/// (ids 1, ..., ids n, values 1, ..., values n) or (ids, values, sources)
///   -> (distinct ids in rising order, their sums)
///
/// The rows of one id are added in the order in which they are given, on a GPU in runs of 32.
struct SumById {
  static constexpr OpInfo info{.name = "sum_by_id"};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (ids, values, sources, lane starts) -> the outputs of SumById, for rows of several lanes
struct SumByLanes {
  /// A GPU keeps the lanes' own sums in two further outputs.
  static constexpr OpInfo info{.name = "sum_by_lanes", .intermediates = {2, 3}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (dense, distinct ids, values) -> dense, with each of the values added to the row of its id
struct AddSparse {
  static constexpr OpInfo info{.name = "add_sparse", .reusable_inputs = {0}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// x -> 0, 1, 2, ... for its rows: the sources of rows that share nothing
struct NumberRows {
  static constexpr OpInfo info{.name = "number_rows", .spec_only_inputs = {0}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

SparseRows sum_by_id(const std::vector<SparseRows>& parts);

/// The gradient of `variable` as one dense tensor, whatever its parts.
Tensor dense_gradient(const Gradient& gradient, const Tensor& variable);

/// The parts of a table's gradient as one, which has sources. There may be none.
SparseRows joined_rows(const std::vector<SparseRows>& parts, const Tensor& table);

/// For `infer`: requires that `ids` and `values` could be sparse rows of a table with such rows.
void require_sparse_rows(const Spec& ids, const Spec& values, const Shape& row_shape,
                         const Spec* sources = nullptr);
void require_lane_starts(const Spec& lane_starts);
/// For CPU kernels: where each of those lanes ends.
inline std::span<const int32_t> lane_ends_of(const Tensor& lane_starts) {
  return std::span(lane_starts.data<int32_t>(), lane_starts.rows()).subspan(1);
}

/// (table, ids) -> the outputs of SequencePool
///
/// An embedding and the pooling of its rows in one op, with their bits, so that the gathered rows
/// never exist.
struct PooledEmbedding {
  bool is_test = false;
  PoolType pooltype = PoolType::kAverage;
  float pad_value = 0;

  static constexpr OpInfo info{.name = "pooled_embedding", .intermediates = {1}};
  static constexpr auto attributes =
      std::tuple{AttributeField{"is_test", &PooledEmbedding::is_test},
                 AttributeField{"pooltype", &PooledEmbedding::pooltype},
                 AttributeField{"pad_value", &PooledEmbedding::pad_value}};

  SequencePool pooling() const { return {is_test, pooltype, pad_value}; }

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

}  // namespace lockstep
