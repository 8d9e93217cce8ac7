#include <cmath>
#include "trainer/kernels/backend.cuh"
#include "trainer/kernels/launch.cuh"
#include "trainer/ops/embedding.h"
#include "trainer/ops/pool_gpu.h"

namespace lockstep {

void Embedding::cuda(const KernelArgs& k) const {
  const auto* table = k.in[0].data<float>();
  const auto* ids = k.in[1].data<int32_t>();
  auto* out = k.out[0].data<float>();
  const int64_t table_rows = k.in[0].spec().rows.capacity();
  const int64_t width = k.out[0].width();
  gpu::BadId* bad_id = gpu::bad_id();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), width, [=] __device__(int64_t row, int64_t j) {
    const bool exists = is_row(ids[row], table_rows);
    out[row * width + j] = exists ? table[ids[row] * width + j] : NAN;
    if (!exists) *bad_id = {ids[row], static_cast<int32_t>(table_rows)};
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

void SumById::cuda(const KernelArgs& k) const {
  const std::span<const Tensor> inputs(k.in);
  const size_t parts = inputs.size() / 2;
  const int32_t* sources = inputs.size() == 3 ? inputs[2].data<int32_t>() : nullptr;
  const IdGroups groups = gpu::group_ids(k.stream, inputs.first(parts), k.out[0], sources);
  const gpu::DeviceBackend backend{k.stream};
  if (parts > 1) {
    gpu::sum_parts_by_group(backend, groups, inputs.last(parts), k.out[1]);
    return;
  }
  const gpu::MatrixRows rows{inputs[1].data<float>(), inputs[1].width()};
  gpu::sum_groups(backend, groups, rows, {rows.data}, k.out[1]);
}

void SumByLanes::cuda(const KernelArgs& k) const {
  const gpu::DeviceBackend backend{k.stream};
  const auto sum = [&](const IdGroups& groups, const Tensor& values, const Tensor& sums) {
    const gpu::MatrixRows rows{values.data<float>(), values.width()};
    gpu::sum_groups(backend, groups, rows, {rows.data}, sums);
  };
  sum(gpu::group_ids(k.stream, std::span(k.in).first(1), k.out[2], k.in[2].data<int32_t>(),
                     k.in[3]),
      k.in[1], k.out[3]);
  sum(gpu::group_ids(k.stream, std::span(k.out).subspan(2, 1), k.out[0]), k.out[3], k.out[1]);
}

void NumberRows::cuda(const KernelArgs& k) const {
  auto* numbers = k.out[0].data<int32_t>();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), 1,
                [=] __device__(int64_t row, int64_t /*column*/) {
                  numbers[row] = static_cast<int32_t>(row);
                });
}

void AddSparse::cuda(const KernelArgs& k) const {
  const auto* ids = k.in[1].data<int32_t>();
  const auto* values = k.in[2].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t table_rows = k.out[0].rows();
  const int64_t width = k.out[0].width();
  if (out != k.in[0].data<float>())
    copy_bytes(Device::kCuda, out, k.in[0].data<float>(), k.in[0].spec().capacity_bytes());
  gpu::for_each(k.stream, gpu::rows_of(k.in[1]), width, [=] __device__(int64_t row, int64_t j) {
    if (is_row(ids[row], table_rows)) out[ids[row] * width + j] += values[row * width + j];
  });
}

void PooledEmbedding::cuda(const KernelArgs& k) const {
  const Tensor& ids = k.in[1];
  gpu::pool_rows(gpu::DeviceBackend{k.stream}, PoolForward(pooling(), ids, k.out),
                 ids.spec().levels.back(), gpu::LookedUpRows(k.in[0], ids, gpu::bad_id()));
}

}  // namespace lockstep
