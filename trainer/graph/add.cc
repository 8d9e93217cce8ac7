#include "trainer/graph/add.h"

#include "trainer/graph/apply.h"
#include "trainer/graph/elementwise.h"

namespace lockstep {

Specs Add::infer(const Specs& in) const { return infer_elementwise(in, 2); }

void Add::cpu(const KernelArgs& k) const { cpu::map_elements(k.out[0], *this, k.in[0], k.in[1]); }

Tensor add(const Tensor& a, const Tensor& b) { return apply(Add{}, {a, b})[0]; }

}  // namespace lockstep
