#include "trainer/graph/basic_ops.h"
#include "trainer/kernels/launch.cuh"

namespace lockstep {

void Add::cuda(const KernelArgs& k) const {
  gpu::map_elements(k.stream, k.out[0], *this, k.in[0], k.in[1]);
}

void Fill::cuda(const KernelArgs& k) const { gpu::map_elements(k.stream, k.out[0], *this); }

void Cast::cuda(const KernelArgs& k) const {
  if (k.out[0].dtype() == DType::kBf16) {
    gpu::launch_map<Bf16>(k.stream, k.out[0], *this, k.in[0].data<const float>());
  } else {
    gpu::launch_map<float>(k.stream, k.out[0], *this, k.in[0].data<const Bf16>());
  }
}

}  // namespace lockstep
