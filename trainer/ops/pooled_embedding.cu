#include "trainer/ops/embedding.h"
#include "trainer/ops/pooled_embedding.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep {

void PooledEmbedding::cuda(const KernelArgs& k) const {
  const PoolForward forward(pooling(), k.in[1], k.out);
  const ContiguousRows table{k.in[0].data<float>(), forward.width};
  const int64_t table_rows = k.in[0].rows();
  const auto* ids = k.in[1].data<int32_t>();
  auto* no_row = k.stream.scratch<float>(forward.width);  // What an id outside the table reads.
  gpu::for_each(k.stream, {1}, forward.width,
                [=] __device__(int64_t /*row*/, int64_t j) { no_row[j] = NAN; });
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), forward.width,
                [=] __device__(int64_t sequence, int64_t j) {
                  const auto row_at = [=](int64_t row) {
                    return is_row(ids[row], table_rows) ? table(ids[row]) : no_row;
                  };
                  forward.pool(row_at, sequence, j, j + 1);
                });
}

void PooledEmbeddingGrad::cuda(const KernelArgs& k) const {
  const PoolBackward backward(pooltype, k.in);
  const IdGroups groups = gpu::group_ids(k.stream, {&k.in[1], 1}, k.out[0]);
  const RowCount rows = gpu::rows_of(k.in[1]);
  auto* sequence_of = k.stream.scratch<int32_t>(rows.capacity);
  gpu::for_each(k.stream, rows, 1, [=] __device__(int64_t row, int64_t /*column*/) {
    sequence_of[row] = static_cast<int32_t>(backward.offsets.sequence_of(row));
  });
  auto* sums = k.out[1].data<float>();
  gpu::for_each(
      k.stream, gpu::rows_of(k.out[1]), backward.width, [=] __device__(int64_t g, int64_t j) {
        sum_pooled_group(backward, groups, sequence_of, g, j, j + 1, sums + g * backward.width);
      });
}

}  // namespace lockstep
