#include "trainer/ops/embedding.h"
#include "trainer/ops/sparse_rows.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep {

void SumById::cuda(const KernelArgs& k) const {
  const size_t parts = k.in.size() / 2;
  const IdGroups groups =
      gpu::group_ids(k.stream, std::span<const Tensor>(k.in).first(parts), k.out[0]);
  const int64_t width = k.out[1].width();
  auto* rows = k.stream.scratch<const float*>(k.out[0].spec().rows.capacity());
  const float** part_rows = rows;
  for (const Tensor& values : std::span<const Tensor>(k.in).last(parts)) {
    const auto* first = values.data<float>();
    gpu::for_each(k.stream, gpu::rows_of(values), 1, [=] __device__(int64_t i, int64_t /*column*/) {
      part_rows[i] = first + i * width;
    });
    part_rows += values.spec().rows.capacity();
  }
  auto* sums = k.out[1].data<float>();
  gpu::for_each(k.stream, gpu::rows_of(k.out[1]), width, [=] __device__(int64_t g, int64_t j) {
    sum_group(groups, rows, g, j, j + 1, sums + g * width);
  });
}

void AddSparse::cuda(const KernelArgs& k) const {
  const auto* ids = k.in[1].data<int32_t>();
  const auto* values = k.in[2].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t table_rows = k.out[0].rows();
  const int64_t width = k.out[0].width();
  copy_bytes(Device::kCuda, out, k.in[0].data<float>(), k.in[0].spec().capacity_bytes());
  gpu::for_each(k.stream, gpu::rows_of(k.in[1]), width, [=] __device__(int64_t row, int64_t j) {
    if (is_row(ids[row], table_rows)) out[ids[row] * width + j] += values[row * width + j];
  });
}

}  // namespace lockstep
