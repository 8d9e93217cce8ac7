#include "trainer/graph/elementwise.cuh"
#include "trainer/ops/multiply.h"

namespace lockstep {

void Multiply::cuda(const KernelArgs& k) const {
  gpu::map_elements(k.stream, k.out[0], *this, k.in[0], k.in[1]);
}

}  // namespace lockstep
