#pragma once

#include <cmath>

#include "trainer/graph/op.h"

namespace lockstep {

/// (log-probabilities, labels) -> for each row, minus the log-probability of its label
///
/// A negative label marks a row to ignore, which gives 0. One past the last class gives NaN.
struct NegativeLogLikelihood {
  static constexpr OpInfo info{.name = "nll", .saved_inputs = {1}};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (losses' gradient, labels, log-probabilities) -> the log-probabilities' gradient
struct NegativeLogLikelihoodGrad {
  static constexpr OpInfo info{.name = "nll_grad", .spec_only_inputs = {2}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// The loss of each row, neither summed nor averaged: only the caller knows the global count.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels);

/// `log_probability(label)` is called only for a label that is a class.
template <class LogProbability>
LOCKSTEP_HOST_DEVICE float label_loss(int32_t label, int64_t classes,
                                      const LogProbability& log_probability) {
  if (label < 0) return 0;
  return label < classes ? -log_probability(label) : NAN;
}

}  // namespace lockstep
