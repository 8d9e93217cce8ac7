#include "trainer/ops/cross_entropy.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep {

void NegativeLogLikelihood::cuda(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  const auto* labels = k.in[1].data<int32_t>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.in[0].width();
  gpu::for_each(
      k.stream, gpu::rows_of(k.out[0]), 1, [=] __device__(int64_t row, int64_t /*column*/) {
        out[row] = label_loss(labels[row], width, [=](int32_t j) { return x[row * width + j]; });
      });
}

void NegativeLogLikelihoodGrad::cuda(const KernelArgs& k) const {
  const auto* grad = k.in[0].data<float>();
  const auto* labels = k.in[1].data<int32_t>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), width, [=] __device__(int64_t row, int64_t j) {
    out[row * width + j] = j == labels[row] ? -grad[row] : 0.0F;
  });
}

}  // namespace lockstep
