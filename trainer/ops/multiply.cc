#include "trainer/ops/multiply.h"

#include "trainer/graph/apply.h"
#include "trainer/graph/elementwise.h"

namespace lockstep {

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
