#include "trainer/ops/activation.h"

#include "trainer/graph/apply.h"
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

}  // namespace lockstep
