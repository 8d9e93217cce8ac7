#include <cmath>

#include "trainer/ops/embedding.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep {

void Embedding::cuda(const KernelArgs& k) const {
  const auto* table = k.in[0].data<float>();
  const auto* ids = k.in[1].data<int32_t>();
  auto* out = k.out[0].data<float>();
  const int64_t table_rows = k.in[0].rows();
  const int64_t width = k.out[0].width();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), width, [=] __device__(int64_t row, int64_t j) {
    out[row * width + j] = is_row(ids[row], table_rows) ? table[ids[row] * width + j] : NAN;
  });
}

void UnpackIds::cuda(const KernelArgs& k) const {
  const auto* pairs = k.in[0].data<int32_t>();
  auto* ids = k.out[0].data<int32_t>();
  auto* weights = k.out[1].data<float>();
  gpu::for_each(k.stream, gpu::rows_of(k.out[1]), width,
                [=, width = width] __device__(int64_t row, int64_t j) {
                  if (j == 0) ids[row] = pairs[2 * row];
                  memcpy(&weights[row * width + j], &pairs[2 * row + 1], sizeof(float));
                });
}

}  // namespace lockstep
