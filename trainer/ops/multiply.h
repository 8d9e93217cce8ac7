#pragma once

#include "trainer/graph/op.h"

namespace lockstep {

/// a * b, element by element.
struct Multiply {
  static constexpr OpInfo info{.name = "multiply", .saved_inputs = {0, 1}};

  LOCKSTEP_HOST_DEVICE float operator()(float a, float b) const { return a * b; }

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor multiply(const Tensor& a, const Tensor& b);

}  // namespace lockstep
