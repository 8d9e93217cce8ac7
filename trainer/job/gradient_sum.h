#pragma once

#include "base/group.h"
#include "comm/communicator.h"
#include "trainer/graph/backward.h"

namespace lockstep::job {

/// What one rank, or all of them together, found for a step.
struct LossAndGradients {
  Tensor loss;
  /// Consolidated, one for each parameter.
  Gradients gradients;

  /// As a program's inputs or outputs: the loss, and then each gradient's values, which for a
  /// sparse one follow its ids.
  Tensors flatten() const;
  static LossAndGradients unflatten(std::span<const Tensor> tensors);
};

/// Sums over the ranks, and gives all of them the same bits. Collective.
///
/// The loss and the dense gradients go through one allreduce. Sparse gradients stay sparse: every
/// rank gets the rows of all, and adds them in rank order.
LossAndGradients sum_over_ranks(const LossAndGradients& local, Group& group,
                                comm::Communicator& communicator);

}  // namespace lockstep::job
