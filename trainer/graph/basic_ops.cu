#include "trainer/graph/basic_ops.h"
#include "trainer/kernels/launch.cuh"

namespace lockstep {

void Add::cuda(const KernelArgs& k) const {
  gpu::map_elements(k.stream, k.out[0], *this, k.in[0], k.in[1]);
}

void Fill::cuda(const KernelArgs& k) const { gpu::map_elements(k.stream, k.out[0], *this); }

}  // namespace lockstep
