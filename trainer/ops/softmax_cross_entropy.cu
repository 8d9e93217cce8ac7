#include "trainer/ops/cross_entropy.h"
#include "trainer/ops/softmax_cross_entropy.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep {

void SoftmaxCrossEntropy::cuda(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  const auto* labels = k.in[1].data<int32_t>();
  auto* out = k.out[0].data<float>();
  SoftmaxNormalizer* normalizers = normalizers_in(k.out[1]);
  const int64_t width = k.in[0].width();
  gpu::normalize_rows(k.stream, k.in[0], normalizers);
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), 1,
                [=] __device__(int64_t row, int64_t /*column*/) {
                  const float* logits = x + row * width;
                  out[row] = label_loss(labels[row], width, [=](int32_t j) {
                    return normalizers[row].log_probability(logits[j]);
                  });
                });
}

void SoftmaxCrossEntropyGrad::cuda(const KernelArgs& k) const {
  const LogitGradient gradient(k);
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), k.out[0].width(),
                [=] __device__(int64_t row, int64_t j) { gradient.write(row, j, j + 1); });
}

}  // namespace lockstep
