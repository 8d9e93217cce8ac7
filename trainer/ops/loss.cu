#include "trainer/kernels/launch.cuh"
#include "trainer/ops/loss.h"

namespace lockstep {
namespace {

/// Calls `finish(row, normalizer)` too, for each row.
template <class T, class Finish>
void find_normalizers(Stream& stream, const Tensor& logits, SoftmaxNormalizer* normalizers,
                      Finish finish) {
  const auto* x = logits.data<T>();
  const int64_t width = logits.width();
  gpu::reduce_each(
      stream, gpu::rows_of(logits), {width}, -INFINITY,
      [=] __device__(int64_t row, int64_t j) -> float { return x[row * width + j]; },
      [] __device__(float a, float b) { return a > b ? a : b; },
      [=] __device__(int64_t row, float largest) { normalizers[row].largest = largest; });
  gpu::reduce_each(
      stream, gpu::rows_of(logits), {width}, 0.0F,
      [=] __device__(int64_t row, int64_t j) {
        return math::exp(x[row * width + j] - normalizers[row].largest);
      },
      gpu::Plus(),
      [=] __device__(int64_t row, float sum) {
        normalizers[row].log_sum = logf(sum);
        finish(row, normalizers[row]);
      });
}

struct Nothing {
  __device__ void operator()(int64_t /*row*/, SoftmaxNormalizer /*normalizer*/) const {}
};

template <class T>
struct WriteLoss {
  const T* logits;
  const int32_t* labels;
  float* losses;
  int64_t width;

  __device__ void operator()(int64_t row, SoftmaxNormalizer normalizer) const {
    const T* x = logits + row * width;
    losses[row] =
        label_loss(labels[row], width, [&](int32_t j) { return normalizer.log_probability(x[j]); });
  }
};

template <class T>
void write_logit_gradient(const KernelArgs& k) {
  const LogitGradient<T> gradient(k);
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), k.out[0].width(),
                [=] __device__(int64_t row, int64_t j) { gradient.write(row, j, j + 1); });
}

}  // namespace

void LogSoftmax::cuda(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  auto* normalizers = k.stream.scratch<SoftmaxNormalizer>(k.in[0].spec().rows.capacity());
  find_normalizers<float>(k.stream, k.in[0], normalizers, Nothing());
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
  const Tensor& logits = k.in[0];
  with_float_type(logits, [&]<class T>() {
    const WriteLoss<T> write{logits.data<T>(), k.in[1].data<int32_t>(), k.out[0].data<float>(),
                             logits.width()};
    find_normalizers<T>(k.stream, logits, normalizers_in(k.out[1]), write);
  });
}

void SoftmaxCrossEntropyGrad::cuda(const KernelArgs& k) const {
  with_float_type(k.out[0], [&]<class T>() { write_logit_gradient<T>(k); });
}

void ScalarLoss::cuda(const KernelArgs& k) const {
  gpu::map_elements(k.stream, k.out[0], *this, k.in[0], k.in[1]);
}

void ScalarLossGrad::cuda(const KernelArgs& k) const {
  gpu::map_elements(k.stream, k.out[0], *this, k.in[0], k.in[1], k.in[2]);
}

}  // namespace lockstep
