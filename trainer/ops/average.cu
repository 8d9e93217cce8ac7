#include "trainer/ops/average.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep {

void CatchUpAverage::cuda(const KernelArgs& k) const {
  const AverageRows rows(*this, k.in);
  const RowCount count = gpu::rows_of(AverageRows::counted_by(k.in));
  gpu::for_each(k.stream, count, k.in[0].width(),
                [=] __device__(int64_t i, int64_t j) { rows.blend(i, j, j + 1); });
  gpu::for_each(k.stream, count, 1,
                [=] __device__(int64_t i, int64_t /*column*/) { rows.stamp(i); });
}

}  // namespace lockstep
