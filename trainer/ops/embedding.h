#pragma once

#include "trainer/graph/op.h"
#include "trainer/kernels/sort.h"
#include "trainer/ops/pool.h"

namespace lockstep {

/// (table, ids) -> the table's row for each id, with the offsets of the ids.
///
/// The table's gradient is sparse. An id outside the table is an InputError on the CPU. A GPU
/// kernel cannot throw, so there it gives a row of NaN, which stops training before the update.
struct Embedding {
  static constexpr OpInfo info{.name = "embedding", .saved_inputs = {1}};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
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

/// The table's row for each id times its weight. `pairs` is as UnpackIds takes it.
Tensor weighted_embedding(const Tensor& table, const Tensor& pairs);

/// For CPU kernels: throws an InputError unless every id is a row of `table`.
void check_ids(const Tensor& ids, const Tensor& table);

LOCKSTEP_HOST_DEVICE inline bool is_row(int32_t id, int64_t rows) { return id >= 0 && id < rows; }

// Ops on the sparse gradients of tables.

/// (ids 1, ..., ids n, values 1, ..., values n) -> (distinct ids in rising order, their sums)
///
/// The rows of one id are added in the order in which they are given, on a GPU in runs of 32.
struct SumById {
  static constexpr OpInfo info{.name = "sum_by_id"};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (dense, distinct ids, values) -> dense, with each of the values added to the row of its id
struct AddSparse {
  static constexpr OpInfo info{.name = "add_sparse"};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// Here the ids of a part may repeat, and be in any order.
SparseRows sum_by_id(const std::vector<SparseRows>& parts);

/// The gradient of `variable` in one piece: sparse if all its parts are, and otherwise dense.
Gradient consolidate(const Gradient& gradient, const Tensor& variable);

/// For `infer`: requires that `ids` and `values` could be sparse rows of a table with such rows.
void require_sparse_rows(const Spec& ids, const Spec& values, const Shape& row_shape);

// An embedding and the pooling of its rows in one op, so that the gathered rows never exist. Both
// ops give the bits of the pairs that they stand for.

/// (table, ids) -> the outputs of SequencePool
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

/// (out's gradient, ids, max_index for MAX) -> the table's gradient, as SumById gives it
struct PooledEmbeddingGrad {
  PoolType pooltype = PoolType::kAverage;

  static constexpr OpInfo info{.name = "pooled_embedding_grad"};
  static constexpr auto attributes =
      std::tuple{AttributeField{"pooltype", &PooledEmbeddingGrad::pooltype}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

}  // namespace lockstep
