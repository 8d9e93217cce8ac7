#include "trainer/kernels/launch.cuh"
#include "trainer/ops/update.h"

namespace lockstep {
namespace {

template <class Rule>
void update_on_gpu(const Rule& rule, const KernelArgs& k) {
  const UpdateKernel<Rule> kernel(rule, k.in);
  const std::span<const Tensor> gradient = kernel.gradient(rule, k.in);
  const float* values = gradient[0].data<float>();
  const int32_t* ids = gradient.size() > 1 ? gradient[1].data<int32_t>() : nullptr;
  const int64_t width = k.in[0].width();
  gpu::for_each(k.stream, gpu::rows_of(gradient[0]), width, [=] __device__(int64_t row, int64_t j) {
    if (ids != nullptr && !kernel.has_row(ids[row])) return;
    kernel.update((ids != nullptr ? ids[row] : row) * width + j, 1, values + row * width + j);
  });
}

}  // namespace

void SgdUpdate::cuda(const KernelArgs& k) const { update_on_gpu(*this, k); }
void AdagradUpdate::cuda(const KernelArgs& k) const { update_on_gpu(*this, k); }
void AdamUpdate::cuda(const KernelArgs& k) const { update_on_gpu(*this, k); }

void CatchUpAverage::cuda(const KernelArgs& k) const {
  const AverageRows rows(*this, k.in);
  const RowCount count = gpu::rows_of(AverageRows::counted_by(k.in));
  gpu::for_each(k.stream, count, k.in[0].width(),
                [=] __device__(int64_t i, int64_t j) { rows.blend(i, j, j + 1); });
  gpu::for_each(k.stream, count, 1,
                [=] __device__(int64_t i, int64_t /*column*/) { rows.stamp(i); });
}

void AveragedRows::cuda(const KernelArgs& k) const {
  const AverageRows rows({decay, debias}, k.in);
  auto* out = k.out[0].data<float>();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), k.in[0].width(),
                [=] __device__(int64_t i, int64_t j) { rows.blend(i, j, j + 1, out); });
}

}  // namespace lockstep
