#pragma once

#include "trainer/graph/op.h"

namespace lockstep {

/// a + b, element by element.
struct Add {
  static constexpr OpInfo info{.name = "add"};

  LOCKSTEP_HOST_DEVICE float operator()(float a, float b) const { return a + b; }

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const { return {b.grad[0], b.grad[0]}; }
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor add(const Tensor& a, const Tensor& b);

}  // namespace lockstep
