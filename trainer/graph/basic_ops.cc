#include "trainer/graph/basic_ops.h"
#include "trainer/graph/apply.h"
#include "trainer/graph/elementwise.h"

namespace lockstep {

Specs Add::infer(const Specs& in) const { return infer_elementwise(in, 2); }

void Add::cpu(const KernelArgs& k) const { cpu::map_elements(k.out[0], *this, k.in[0], k.in[1]); }

Tensor add(const Tensor& a, const Tensor& b) { return apply(Add{}, {a, b})[0]; }

Specs Fill::infer(const Specs& in) const {
  require(in.size() == 1, "needs one input");
  return {in[0].with_rows_of(in[0].row_shape)};
}

void Fill::cpu(const KernelArgs& k) const { cpu::map_elements(k.out[0], *this); }

Tensor fill_like(const Tensor& like, float value) { return apply(Fill{value}, {like})[0]; }

}  // namespace lockstep
