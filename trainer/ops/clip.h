#pragma once

#include <cmath>

#include "trainer/graph/op.h"
#include "trainer/kernels/order_free_sum.h"

// The norm of a step's gradients, and the clipping that follows from it.

namespace lockstep {

/// Of a tensor that holds an OrderFreeSum in each row.
inline Spec spec_of_sums(int64_t rows, Device device) {
  return Spec::dense({rows, OrderFreeSum::kWords}, device, DType::kI64);
}
inline OrderFreeSum* sums_in(const Tensor& tensor) {
  return reinterpret_cast<OrderFreeSum*>(tensor.data<int64_t>());
}

/// (x 1, ..., x n) -> one OrderFreeSum, of the squares of all their values. An input that holds
/// such sums is added as it is.
///
/// Squares are doubles, where those of finite floats cannot overflow.
struct SumOfSquares {
  /// Makes the result independent of the order of the rows, and of the input or the rank that has
  /// each. That is slower.
  bool by_rows = false;

  static constexpr OpInfo info{.name = "sum_of_squares"};
  static constexpr auto attributes = std::tuple{AttributeField{"by_rows", &SumOfSquares::by_rows}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (loss, the sum of all gradients' squares) -> (the factor by which an update scales every
///                                               gradient, their norm)
///
/// The factor is 1, or less where the norm is above `max_norm`. If the loss or any gradient is not
/// finite it is NaN, and updates then do nothing. So it is if there is no limit and the norm is
/// above 2^96, since a sum of such rows might not be finite.
struct ClipFactor {
  /// 0 for no limit.
  float max_norm = 0;

  static constexpr OpInfo info{.name = "clip_factor"};
  static constexpr auto attributes = std::tuple{AttributeField{"max_norm", &ClipFactor::max_norm}};

  LOCKSTEP_HOST_DEVICE float factor(float loss, double norm) const {
    if (max_norm == 0 && norm > 0x1p96) return NAN;
    if (!(fabs(loss + norm) < double{INFINITY})) return NAN;
    return max_norm > 0 && norm > max_norm ? static_cast<float>(max_norm / norm) : 1.0F;
  }

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

}  // namespace lockstep
