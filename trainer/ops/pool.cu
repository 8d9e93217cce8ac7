#include "trainer/kernels/backend.cuh"
#include "trainer/ops/pool.h"
#include "trainer/ops/pool_gpu.h"

namespace lockstep {

void SequencePool::cuda(const KernelArgs& k) const {
  const Tensor& x = k.in[0];
  gpu::pool_rows(gpu::DeviceBackend{k.stream}, PoolForward(*this, x, k.out), x.spec().levels.back(),
                 gpu::MatrixRows{x.data<float>(), x.width()});
}

void SequencePoolGrad::cuda(const KernelArgs& k) const {
  gpu::spread_over_rows(gpu::DeviceBackend{k.stream}, PoolBackward(pooltype, k.in), k.out[0]);
}

void SharedPoolGrad::cuda(const KernelArgs& k) const {
  const PoolBackward backward(pooltype, k.in);
  auto* shares = k.out[0].data<float>();
  auto* sequence_of = k.out[1].data<int32_t>();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), backward.width,
                [=] __device__(int64_t i, int64_t j) { backward.share(i, j, j + 1, shares); });
  gpu::for_each(k.stream, gpu::rows_of(k.out[1]), 1,
                [=] __device__(int64_t row, int64_t /*column*/) {
                  sequence_of[row] = static_cast<int32_t>(backward.offsets.sequence_of(row));
                });
}

}  // namespace lockstep
