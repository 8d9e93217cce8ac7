#include "trainer/ops/pooling.h"
#include "trainer/ops/sequence_pool.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep {

void SequencePool::cuda(const KernelArgs& k) const {
  const PoolForward forward(*this, k.in[0], k.out);
  const ContiguousRows rows{k.in[0].data<float>(), forward.width};
  gpu::for_each(
      k.stream, gpu::rows_of(k.out[0]), forward.width,
      [=] __device__(int64_t sequence, int64_t j) { forward.pool(rows, sequence, j, j + 1); });
}

void SequencePoolGrad::cuda(const KernelArgs& k) const {
  const PoolBackward backward(pooltype, k.in);
  auto* out = k.out[0].data<float>();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), backward.width,
                [=] __device__(int64_t r, int64_t j) {
                  float* row = out + r * backward.width;
                  backward.spread(backward.offsets.sequence_of(r), r, j, j + 1,
                                  [=](int64_t column, float g) { row[column] = g; });
                });
}

}  // namespace lockstep
