#include "trainer/ops/columns.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep {
namespace {

void copy_columns(Stream& stream, const Tensor& from, int64_t from_column, const Tensor& to,
                  int64_t to_column, int64_t count) {
  const float* source = from.data<float>() + from_column;
  float* target = to.data<float>() + to_column;
  const int64_t source_width = from.width();
  const int64_t target_width = to.width();
  gpu::for_each(stream, gpu::rows_of(to), count, [=] __device__(int64_t row, int64_t j) {
    target[row * target_width + j] = source[row * source_width + j];
  });
}

}  // namespace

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

}  // namespace lockstep
