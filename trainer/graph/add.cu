#include "trainer/graph/add.h"
#include "trainer/graph/elementwise.cuh"

namespace lockstep {

void Add::cuda(const KernelArgs& k) const {
  gpu::map_elements(k.stream, k.out[0], *this, k.in[0], k.in[1]);
}

}  // namespace lockstep
