#pragma once

#include "trainer/graph/op.h"
#include "trainer/kernels/gemm.h"
#include "trainer/ops/elementwise.h"

namespace lockstep {

/// The product of two matrices, of which one may be transposed. Rows that vary can only be those
/// of the result, or be summed over; a weight's gradient is the second kind.
struct MatMul {
  bool transpose_a = false;
  bool transpose_b = false;

  static constexpr OpInfo info{.name = "matmul", .saved_inputs = {0, 1}, .runs_at_capacity = true};
  static constexpr auto attributes =
      std::tuple{AttributeField{"transpose_a", &MatMul::transpose_a},
                 AttributeField{"transpose_b", &MatMul::transpose_b}};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;

  /// The work of a kernel, taking `a` to have so many rows.
  Gemm as_gemm(const Tensor& a, const Tensor& b, const Tensor& out, int64_t rows_of_a) const;
};

Tensor matmul(const Tensor& a, const Tensor& b, MatMul form = {});

/// x weight' + bias, for a weight of [outputs, inputs] as in PyTorch. The bias may be undefined.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// (x, weight[, bias]) -> activation(x weight' + bias), in one buffer and one pass after the
/// product
struct FusedLinear {
  Activation activation = Activation::kNone;

  static constexpr OpInfo info{.name = "fused_linear", .runs_at_capacity = true};
  static constexpr auto attributes =
      std::tuple{AttributeField{"activation", &FusedLinear::activation}};
  static constexpr MatMul kProduct{.transpose_b = true};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

namespace cpu {
/// For `gemm`: adds the bias, if there is one, and applies the activation.
std::function<void(const GemmTile&)> linear_epilogue(const float* bias, Activation activation);
}  // namespace cpu

}  // namespace lockstep
