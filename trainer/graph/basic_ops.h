#pragma once

#include "trainer/graph/apply.h"
#include "trainer/graph/op.h"

// The ops that `apply`, `grad` and the memory plan themselves need.

namespace lockstep {

/// a + b, element by element.
struct Add {
  static constexpr OpInfo info{.name = "add", .reusable_inputs = {0, 1}, .bf16_inputs = {0, 1}};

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

  static constexpr OpInfo info{.name = "fill", .spec_only_inputs = {0}, .bf16_inputs = {0}};
  static constexpr auto attributes = std::tuple{AttributeField{"value", &Fill::value}};

  LOCKSTEP_HOST_DEVICE float operator()() const { return value; }

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor fill_like(const Tensor& like, float value);

/// F32 to BF16, or back.
struct Cast {
  static constexpr OpInfo info{.name = "cast", .bf16_inputs = {0}};

  LOCKSTEP_HOST_DEVICE float operator()(float x) const { return x; }

  Specs infer(const Specs& in) const;
  /// `grad` gives each gradient its type.
  Gradients vjp(const Backward& b) const { return {b.grad[0]}; }
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// `x` itself if it has that type or holds no floats, and a weight's BF16 copy if it has one.
Tensor cast(const Tensor& x, DType dtype);

/// (destination, value) -> nothing
///
/// Overwrites a tensor of fixed rows. A static graph has the value computed there, if it can, and
/// then nothing is copied.
struct Store {
  static constexpr OpInfo info{.name = "store", .overwritten_inputs = {0}, .bf16_inputs = {0, 1}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const { cpu(k); }
};

inline void store(const Tensor& destination, const Tensor& value) {
  apply(Store{}, {destination, value});
}

}  // namespace lockstep
