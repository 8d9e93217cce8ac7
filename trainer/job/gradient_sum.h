#pragma once

#include <functional>

#include "base/group.h"
#include "comm/communicator.h"
#include "trainer/graph/backward.h"

namespace lockstep::job {

/// What one piece of a batch, or all of them together, found for a step.
struct LossAndGradients {
  Tensor loss;
  /// Consolidated, one for each parameter.
  Gradients gradients;

  /// As a program's inputs or outputs: the loss, and then each gradient's values, which for a
  /// sparse one follow its ids.
  Tensors flatten() const;
  static LossAndGradients unflatten(std::span<const Tensor> tensors);
};

/// Runs piece `piece` of a batch that is cut into `pieces`. The result lasts until the next call.
using PieceFunction = std::function<LossAndGradients(int64_t piece, int64_t pieces)>;

/// Runs this rank's part of a step's batch, and gives every rank the same sum over all of it.
/// Collective. The communicator is null in a world of one.
///
/// With `lanes` at 0 there is one piece for each rank, and the loss and the dense gradients go
/// through one allreduce. Otherwise there is one piece for each lane, a rank runs a contiguous run
/// of them, and the bits do not depend on the number of ranks, which must not be above `lanes`.
///
/// Sparse gradients stay sparse: every rank gets the rows of all pieces, and adds them in order.
LossAndGradients sum_over_batch(const PieceFunction& run_piece, int64_t lanes, Group& group,
                                comm::Communicator* communicator);

}  // namespace lockstep::job
