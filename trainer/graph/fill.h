#pragma once

#include "trainer/graph/op.h"

namespace lockstep {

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
