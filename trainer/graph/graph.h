#pragma once

#include <vector>

#include "trainer/graph/op.h"

namespace lockstep {

/// One application of an op. Edges are implied: a node reads the values whose ids others define.
struct Node {
  Op op;
  Tensors inputs;
  /// Intermediates included.
  Tensors outputs;
  /// Whether `grad` had begun to walk back by then.
  bool is_backward = false;
};

/// Ops in the order in which they ran, or would run. The autograd tape is a Graph.
struct Graph {
  std::vector<Node> nodes;
};

}  // namespace lockstep
