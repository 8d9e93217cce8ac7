#pragma once

#include <cmath>

#include "trainer/graph/op.h"

namespace lockstep {

/// (loss, gradient 1, ..., gradient n) -> the factor by which an update scales every gradient
///
/// It is 1, or less where the norm of all gradients together is above `max_norm`. If the loss or
/// any gradient is not finite it is NaN, and updates then do nothing.
struct ClipFactor {
  /// 0 for no limit.
  float max_norm = 0;

  static constexpr OpInfo info{.name = "clip_factor"};
  static constexpr auto attributes = std::tuple{AttributeField{"max_norm", &ClipFactor::max_norm}};

  /// Squares are summed as doubles, where those of finite floats cannot overflow.
  LOCKSTEP_HOST_DEVICE float factor(float loss, double sum_of_squares) const {
    const double norm = sqrt(sum_of_squares);
    if (!(fabs(loss + norm) < double{INFINITY})) return NAN;
    return max_norm > 0 && norm > max_norm ? static_cast<float>(max_norm / norm) : 1.0F;
  }

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

}  // namespace lockstep
