#include "trainer/ops/softmax.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep {

void gpu::normalize_rows(Stream& stream, const Tensor& logits, SoftmaxNormalizer* normalizers) {
  const auto* x = logits.data<float>();
  const int64_t width = logits.width();
  reduce_each(
      stream, rows_of(logits), {width}, -INFINITY,
      [=] __device__(int64_t row, int64_t j) { return x[row * width + j]; },
      [] __device__(float a, float b) { return a > b ? a : b; },
      [=] __device__(int64_t row, float largest) { normalizers[row].largest = largest; });
  reduce_each(
      stream, rows_of(logits), {width}, 0.0F,
      [=] __device__(int64_t row, int64_t j) {
        return math::exp(x[row * width + j] - normalizers[row].largest);
      },
      Plus(), [=] __device__(int64_t row, float sum) { normalizers[row].log_sum = logf(sum); });
}

void LogSoftmax::cuda(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  auto* normalizers = k.stream.scratch<SoftmaxNormalizer>(k.in[0].spec().rows.capacity());
  gpu::normalize_rows(k.stream, k.in[0], normalizers);
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), width, [=] __device__(int64_t row, int64_t j) {
    out[row * width + j] = normalizers[row].log_probability(x[row * width + j]);
  });
}

void LogSoftmaxGrad::cuda(const KernelArgs& k) const {
  const auto* grad = k.in[0].data<float>();
  const auto* y = k.in[1].data<float>();
  auto* out = k.out[0].data<float>();
  const RowCount rows = gpu::rows_of(k.out[0]);
  const int64_t width = k.out[0].width();
  auto* totals = k.stream.scratch<float>(rows.capacity);
  gpu::reduce_each(
      k.stream, rows, {width}, 0.0F,
      [=] __device__(int64_t row, int64_t j) { return grad[row * width + j]; }, gpu::Plus(),
      [=] __device__(int64_t row, float total) { totals[row] = total; });
  gpu::for_each(k.stream, rows, width, [=] __device__(int64_t row, int64_t j) {
    const int64_t i = row * width + j;
    out[i] = log_softmax_grad(grad[i], y[i], totals[row]);
  });
}

void ArgMax::cuda(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  auto* out = k.out[0].data<int32_t>();
  const int64_t width = k.in[0].width();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), 1,
                [=] __device__(int64_t row, int64_t /*column*/) {
                  out[row] = column_of_largest(x + row * width, width);
                });
}

}  // namespace lockstep
