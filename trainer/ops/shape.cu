#include "trainer/kernels/launch.cuh"
#include "trainer/ops/shape.h"

namespace lockstep {
namespace {

template <class T>
void add_bias_on_gpu(const KernelArgs& k) {
  const auto* x = k.in[0].data<T>();
  const auto* bias = k.in[1].data<T>();
  auto* out = k.out[0].data<T>();
  const int64_t width = k.out[0].width();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), width, [=] __device__(int64_t row, int64_t j) {
    out[row * width + j] = x[row * width + j] + bias[j];
  });
}

template <class T>
void sum_rows_on_gpu(const KernelArgs& k) {
  const auto* x = k.in[0].data<T>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.in[0].width();
  gpu::reduce_each(
      k.stream, {width}, gpu::rows_of(k.in[0]), 0.0F,
      [=] __device__(int64_t j, int64_t row) -> float { return x[row * width + j]; }, gpu::Plus(),
      [=] __device__(int64_t j, float sum) { out[j] = sum; });
}

template <class T>
void copy_columns_of(Stream& stream, const Tensor& from, int64_t from_column, const Tensor& to,
                     int64_t to_column, int64_t count) {
  const T* source = from.data<T>() + from_column;
  T* target = to.data<T>() + to_column;
  const int64_t source_width = from.width();
  const int64_t target_width = to.width();
  gpu::for_each(stream, gpu::rows_of(to), count, [=] __device__(int64_t row, int64_t j) {
    target[row * target_width + j] = source[row * source_width + j];
  });
}

void copy_columns(Stream& stream, const Tensor& from, int64_t from_column, const Tensor& to,
                  int64_t to_column, int64_t count) {
  with_float_type(
      to, [&]<class T>() { copy_columns_of<T>(stream, from, from_column, to, to_column, count); });
}

}  // namespace

void AddBias::cuda(const KernelArgs& k) const {
  with_float_type(k.in[0], [&]<class T>() { add_bias_on_gpu<T>(k); });
}

void SumRows::cuda(const KernelArgs& k) const {
  with_float_type(k.in[0], [&]<class T>() { sum_rows_on_gpu<T>(k); });
}

void RepeatRow::cuda(const KernelArgs& k) const {
  const auto* source = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), width,
                [=] __device__(int64_t row, int64_t j) { out[row * width + j] = source[j]; });
}

void SumColumns::cuda(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.in[0].width();
  gpu::reduce_each(
      k.stream, gpu::rows_of(k.out[0]), {width}, 0.0F,
      [=] __device__(int64_t row, int64_t j) { return x[row * width + j]; }, gpu::Plus(),
      [=] __device__(int64_t row, float sum) { out[row] = sum; });
}

void RepeatColumn::cuda(const KernelArgs& k) const {
  const auto* source = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), width,
                [=] __device__(int64_t row, int64_t j) { out[row * width + j] = source[row]; });
}

void Concat::cuda(const KernelArgs& k) const {
  int64_t first = 0;
  for (const Tensor& part : k.in) {
    copy_columns(k.stream, part, 0, k.out[0], first, part.width());
    first += part.width();
  }
}

void SliceColumns::cuda(const KernelArgs& k) const {
  copy_columns(k.stream, k.in[0], first, k.out[0], 0, count);
}

void Flatten::cuda(const KernelArgs& k) const {
  const FlattenCopy copy(length, k.in[0].spec(), k);
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), k.out[0].width(),
                [=] __device__(int64_t row, int64_t j) { copy.forward(row, j, j + 1); });
}

void FlattenGrad::cuda(const KernelArgs& k) const {
  const FlattenCopy copy(length, k.in[1].spec(), k);
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), k.out[0].width(),
                [=] __device__(int64_t row, int64_t j) { copy.backward(row, j, j + 1); });
}

}  // namespace lockstep
