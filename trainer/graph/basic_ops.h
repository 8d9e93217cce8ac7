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

/// Floats of one value, in the shape of the input.
struct Fill {
  float value = 0;

  static constexpr OpInfo info{.name = "fill", .spec_only_inputs = {0}};
  static constexpr auto attributes = std::tuple{AttributeField{"value", &Fill::value}};

  LOCKSTEP_HOST_DEVICE float operator()() const { return value; }

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor fill_like(const Tensor& like, float value);

}  // namespace lockstep
