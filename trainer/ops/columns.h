#pragma once

#include "trainer/graph/op.h"

// Ops that join matrices side by side, and take them apart.

namespace lockstep {

/// (x 1, ..., x n) -> each row of all, one after another
struct Concat {
  static constexpr OpInfo info{.name = "concat"};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// x -> `count` of its columns, from `first` on. It serves as Concat's backward.
struct SliceColumns {
  int64_t first = 0;
  int64_t count = 0;

  static constexpr OpInfo info{.name = "slice_columns"};
  static constexpr auto attributes = std::tuple{AttributeField{"first", &SliceColumns::first},
                                                AttributeField{"count", &SliceColumns::count}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor concat(const Tensors& parts);

}  // namespace lockstep
