#include "trainer/ops/fused_linear.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep {

void FusedLinear::cuda(const KernelArgs& k) const {
  kProduct.cuda(k);
  const float* bias = k.in.size() > 2 ? k.in[2].data<float>() : nullptr;
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  const Activation kind = activation;
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), width, [=] __device__(int64_t row, int64_t j) {
    float* y = out + row * width;
    y[j] = activated(kind, bias != nullptr ? y[j] + bias[j] : y[j]);
  });
}

}  // namespace lockstep
