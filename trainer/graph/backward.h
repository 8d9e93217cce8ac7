#pragma once

#include <vector>

#include "trainer/tensor/tensor.h"

namespace lockstep {

/// Some rows of a table: `values[i]` belongs to row `ids[i]`. The ids rise strictly.
struct SparseRows {
  Tensor ids;
  Tensor values;
};

/// The gradient of one tensor: a dense part plus any number of sparse ones. With neither, it is
/// zero. Only parameters get sparse parts.
struct Gradient {
  Gradient() = default;
  Gradient(Tensor values) : dense(std::move(values)) {}     // NOLINT(google-explicit-constructor)
  Gradient(SparseRows rows) : sparse({std::move(rows)}) {}  // NOLINT(google-explicit-constructor)

  bool is_zero() const { return !dense.defined() && sparse.empty(); }

  Tensor dense;
  std::vector<SparseRows> sparse;
};

/// From `vjp`: one for each input. Those left off the end are zero.
using Gradients = std::vector<Gradient>;

/// What an op's `vjp` is given.
struct Backward {
  /// Placeholders, except for the values that the op's info says it saves.
  const Tensors& in;
  const Tensors& out;
  /// The gradient of each output. Undefined for an output that the loss does not depend on.
  const Tensors& grad;
  /// For each input, whether anyone wants its gradient.
  const std::vector<bool>& needs;
};

}  // namespace lockstep
