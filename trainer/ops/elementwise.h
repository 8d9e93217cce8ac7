#pragma once

#include <array>
#include "trainer/graph/op.h"
#include "trainer/kernels/math.h"

namespace lockstep {

constexpr std::array<std::string_view, 4> names_of(Activation /*unused*/) {
  return {"NONE", "RELU", "TANH", "SIGMOID"};
}

struct Activate {
  Activation kind = Activation::kRelu;

  static constexpr OpInfo info{
      .name = "activate", .saved_outputs = {0}, .reusable_inputs = {0}, .bf16_inputs = {0}};
  static constexpr auto attributes = std::tuple{AttributeField{"kind", &Activate::kind}};

  LOCKSTEP_HOST_DEVICE float operator()(float x) const { return activated(kind, x); }

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (output's gradient, output) -> input's gradient
struct ActivateGrad {
  Activation kind = Activation::kRelu;

  static constexpr OpInfo info{
      .name = "activate_grad", .reusable_inputs = {0, 1}, .bf16_inputs = {0, 1}};
  static constexpr auto attributes = std::tuple{AttributeField{"kind", &ActivateGrad::kind}};

  LOCKSTEP_HOST_DEVICE float operator()(float grad, float y) const {
    return activated_grad(kind, grad, y);
  }

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// kNone returns `x` itself.
Tensor activate(const Tensor& x, Activation kind);

/// a * b, element by element.
struct Multiply {
  static constexpr OpInfo info{
      .name = "multiply", .saved_inputs = {0, 1}, .reusable_inputs = {0, 1}, .bf16_inputs = {0, 1}};

  LOCKSTEP_HOST_DEVICE float operator()(float a, float b) const { return a * b; }

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor multiply(const Tensor& a, const Tensor& b);

}  // namespace lockstep
