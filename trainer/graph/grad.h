#pragma once

#include <functional>

#include "trainer/graph/backward.h"

namespace lockstep {

struct ValueAndGradients {
  Tensor value;
  /// One for each tensor asked for, in order.
  Gradients gradients;
};

/// Calls `function`, and differentiates the sum of its result's elements with respect to each of
/// `variables`. Backward is made of ops, so it computes when eager and extends the graph when
/// tracing. A variable that the result does not depend on gets a zero gradient.
ValueAndGradients grad(const std::function<Tensor()>& function, const Tensors& variables);

}  // namespace lockstep
