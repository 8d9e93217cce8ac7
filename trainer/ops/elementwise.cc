#include "trainer/ops/elementwise.h"
#include "trainer/graph/apply.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/graph/elementwise.h"

namespace lockstep {

Specs Activate::infer(const Specs& in) const { return infer_elementwise(in, 1); }

Gradients Activate::vjp(const Backward& b) const {
  return {apply(ActivateGrad{kind}, {b.grad[0], b.out[0]})[0]};
}

void Activate::cpu(const KernelArgs& k) const {
  with_constant(kind, [&](auto known) {
    cpu::map_elements(k.out[0], [=](float x) { return activated(known, x); }, k.in[0]);
  });
}

Specs ActivateGrad::infer(const Specs& in) const { return infer_elementwise(in, 2); }

void ActivateGrad::cpu(const KernelArgs& k) const {
  with_constant(kind, [&](auto known) {
    const auto element = [=](float grad, float y) { return activated_grad(known, grad, y); };
    cpu::map_elements(k.out[0], element, k.in[0], k.in[1]);
  });
}

Tensor activate(const Tensor& x, Activation kind) {
  return kind == Activation::kNone ? x : apply(Activate{kind}, {x})[0];
}

Specs Multiply::infer(const Specs& in) const { return infer_elementwise(in, 2); }

Gradients Multiply::vjp(const Backward& b) const {
  return {b.needs[0] ? multiply(b.grad[0], b.in[1]) : Tensor(),
          b.needs[1] ? multiply(b.grad[0], b.in[0]) : Tensor()};
}

void Multiply::cpu(const KernelArgs& k) const {
  cpu::map_elements(k.out[0], *this, k.in[0], k.in[1]);
}

Tensor multiply(const Tensor& a, const Tensor& b) { return apply(Multiply{}, {a, b})[0]; }

}  // namespace lockstep
