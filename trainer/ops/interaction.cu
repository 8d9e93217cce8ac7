#include "trainer/kernels/launch.cuh"
#include "trainer/ops/interaction.h"

namespace lockstep {

void PairwiseDots::cuda(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t dim = k.in[0].width() / count;
  const int64_t pairs = k.out[0].width();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), count * count,
                [=, count = count] __device__(int64_t row, int64_t cell) {
                  const int64_t i = cell / count;
                  const int64_t j = cell % count;
                  if (j >= i) return;
                  const float* vectors = x + row * count * dim;
                  float sum = 0;
                  for (int64_t d = 0; d < dim; ++d)
                    sum += vectors[i * dim + d] * vectors[j * dim + d];
                  out[row * pairs + column_of(i, j)] = sum;
                });
}

void PairwiseDotsGrad::cuda(const KernelArgs& k) const {
  const auto* grad = k.in[0].data<float>();
  const auto* x = k.in[1].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t dim = k.in[1].width() / count;
  const int64_t pairs = k.in[0].width();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), count * dim,
                [=, count = count] __device__(int64_t row, int64_t column) {
                  const int64_t i = column / dim;
                  float sum = 0;
                  for (int64_t j = 0; j < count; ++j) {
                    if (j == i) continue;
                    const int64_t pair =
                        j < i ? PairwiseDots::column_of(i, j) : PairwiseDots::column_of(j, i);
                    sum += grad[row * pairs + pair] * x[(row * count + j) * dim + column % dim];
                  }
                  out[row * count * dim + column] = sum;
                });
}

}  // namespace lockstep
