#include "trainer/ops/rows.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep {

void AddBias::cuda(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  const auto* bias = k.in[1].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), width, [=] __device__(int64_t row, int64_t j) {
    out[row * width + j] = x[row * width + j] + bias[j];
  });
}

void SumRows::cuda(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.in[0].width();
  gpu::reduce_each(
      k.stream, {width}, gpu::rows_of(k.in[0]), 0.0F,
      [=] __device__(int64_t j, int64_t row) { return x[row * width + j]; }, gpu::Plus(),
      [=] __device__(int64_t j, float sum) { out[j] = sum; });
}

void RepeatRow::cuda(const KernelArgs& k) const {
  const auto* source = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), width,
                [=] __device__(int64_t row, int64_t j) { out[row * width + j] = source[j]; });
}

}  // namespace lockstep
