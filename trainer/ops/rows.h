#pragma once

#include "trainer/graph/op.h"

// Ops between a tensor and a single row of it.

namespace lockstep {

/// (x, bias) -> x with the bias added to each row
struct AddBias {
  static constexpr OpInfo info{.name = "add_bias"};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// x -> the sum of its rows, which is a scalar if each row is one number
struct SumRows {
  static constexpr OpInfo info{.name = "sum_rows"};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (row, like) -> the row, once for each row of `like`
struct RepeatRow {
  static constexpr OpInfo info{.name = "repeat_row", .spec_only_inputs = {1}};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor add_bias(const Tensor& x, const Tensor& bias);
Tensor sum_rows(const Tensor& x);
Tensor repeat_row(const Tensor& row, const Tensor& like);

}  // namespace lockstep
