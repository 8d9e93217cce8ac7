#include "trainer/graph/elementwise.cuh"
#include "trainer/graph/fill.h"

namespace lockstep {

void Fill::cuda(const KernelArgs& k) const { gpu::map_elements(k.stream, k.out[0], *this); }

}  // namespace lockstep
