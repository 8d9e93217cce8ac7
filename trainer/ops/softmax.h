#pragma once

#include "trainer/graph/op.h"
#include "trainer/ops/math.h"

namespace lockstep {

/// logits -> the logarithms of their softmax, row by row
struct LogSoftmax {
  static constexpr OpInfo info{.name = "log_softmax", .saved_outputs = {0}};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (output's gradient, output) -> the logits' gradient
struct LogSoftmaxGrad {
  static constexpr OpInfo info{.name = "log_softmax_grad"};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// x -> the column of each row's largest value, as I32. The earliest of tied columns wins.
struct ArgMax {
  static constexpr OpInfo info{.name = "argmax"};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor log_softmax(const Tensor& logits);
Tensor argmax(const Tensor& x);

/// For `infer`: requires F32 rows of at least one score.
void require_scores(const Spec& spec);

/// What softmax needs to know of a whole row. The parts stay apart so that large logits lose no
/// precision.
struct SoftmaxNormalizer {
  float largest;
  /// Of the sum of exp(logit - largest).
  float log_sum;

  LOCKSTEP_HOST_DEVICE float log_probability(float logit) const {
    return (logit - largest) - log_sum;
  }
};

LOCKSTEP_HOST_DEVICE inline float log_softmax_grad(float grad, float output, float grad_sum) {
  return grad - math::exp(output) * grad_sum;
}

LOCKSTEP_HOST_DEVICE inline int32_t column_of_largest(const float* row, int64_t width) {
  int32_t best = 0;
  for (int32_t j = 1; j < width; ++j) best = math::beats(row[j], row[best]) ? j : best;
  return best;
}

// Both write one normalizer for each row of `logits`.
namespace cpu {
void normalize_rows(const Tensor& logits, SoftmaxNormalizer* normalizers);
}
namespace gpu {
void normalize_rows(Stream& stream, const Tensor& logits, SoftmaxNormalizer* normalizers);
}

}  // namespace lockstep
