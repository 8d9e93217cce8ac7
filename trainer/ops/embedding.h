#pragma once

#include "trainer/graph/op.h"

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

}  // namespace lockstep
