#include "trainer/kernels/launch.cuh"
#include "trainer/ops/loss.h"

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

void ScalarLoss::cuda(const KernelArgs& k) const {
  gpu::map_elements(k.stream, k.out[0], *this, k.in[0], k.in[1]);
}

void ScalarLossGrad::cuda(const KernelArgs& k) const {
  gpu::map_elements(k.stream, k.out[0], *this, k.in[0], k.in[1], k.in[2]);
}

}  // namespace lockstep
