#pragma once

#include <array>

#include "trainer/graph/op.h"
#include "trainer/ops/math.h"

namespace lockstep {

enum class Activation { kNone, kRelu, kTanh, kSigmoid };

constexpr std::array<std::string_view, 4> names_of(Activation /*unused*/) {
  return {"NONE", "RELU", "TANH", "SIGMOID"};
}

LOCKSTEP_HOST_DEVICE inline float activated(Activation kind, float x) {
  switch (kind) {
    case Activation::kRelu: return x < 0 ? 0 : x;
    case Activation::kTanh: return math::tanh(x);
    case Activation::kSigmoid: return math::sigmoid(x);
    default: return x;
  }
}

/// The gradient of the input, from the gradient of the output `y`.
LOCKSTEP_HOST_DEVICE inline float activated_grad(Activation kind, float grad, float y) {
  switch (kind) {
    case Activation::kRelu: return y <= 0 ? 0 : grad;
    case Activation::kTanh: return grad * (1 - y * y);
    case Activation::kSigmoid: return grad * (y * (1 - y));
    default: return grad;
  }
}

/// Calls `body` with `kind` as a compile-time constant, which takes the switch out of a CPU loop.
template <class Body>
void with_constant(Activation kind, const Body& body) {
  switch (kind) {
    case Activation::kNone: return body(std::integral_constant<Activation, Activation::kNone>());
    case Activation::kRelu: return body(std::integral_constant<Activation, Activation::kRelu>());
    case Activation::kTanh: return body(std::integral_constant<Activation, Activation::kTanh>());
    default: return body(std::integral_constant<Activation, Activation::kSigmoid>());
  }
}

struct Activate {
  Activation kind = Activation::kRelu;

  static constexpr OpInfo info{.name = "activate", .saved_outputs = {0}};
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

  static constexpr OpInfo info{.name = "activate_grad"};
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

}  // namespace lockstep
