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

}  // namespace lockstep
