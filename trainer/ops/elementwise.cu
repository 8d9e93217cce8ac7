#include "trainer/kernels/launch.cuh"
#include "trainer/ops/elementwise.h"

namespace lockstep {

void Activate::cuda(const KernelArgs& k) const {
  gpu::map_elements(k.stream, k.out[0], *this, k.in[0]);
}

void ActivateGrad::cuda(const KernelArgs& k) const {
  gpu::map_elements(k.stream, k.out[0], *this, k.in[0], k.in[1]);
}

void Multiply::cuda(const KernelArgs& k) const {
  gpu::map_elements(k.stream, k.out[0], *this, k.in[0], k.in[1]);
}

}  // namespace lockstep
