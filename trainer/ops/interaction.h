#pragma once

#include "trainer/graph/op.h"

namespace lockstep {

/// x -> for each row, which is `count` vectors side by side, the dot product of each pair of them:
/// (1, 0), (2, 0), (2, 1), (3, 0) and so on
struct PairwiseDots {
  int64_t count = 2;

  static constexpr OpInfo info{.name = "pairwise_dots", .saved_inputs = {0}};
  static constexpr auto attributes = std::tuple{AttributeField{"count", &PairwiseDots::count}};

  /// The column of the pair (i, j), for j below i.
  LOCKSTEP_HOST_DEVICE static int64_t column_of(int64_t i, int64_t j) {
    return i * (i - 1) / 2 + j;
  }

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (out's gradient, x) -> x's gradient
struct PairwiseDotsGrad {
  int64_t count = 2;

  static constexpr OpInfo info{.name = "pairwise_dots_grad"};
  static constexpr auto attributes = std::tuple{AttributeField{"count", &PairwiseDotsGrad::count}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor pairwise_dots(const Tensor& x, int64_t count);

}  // namespace lockstep
