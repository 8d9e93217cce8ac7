#include "trainer/ops/clip.h"
#include "trainer/tensor/launch.cuh"

namespace lockstep {

void ClipFactor::cuda(const KernelArgs& k) const {
  // Each gradient is dealt out to a fixed number of blocks, a block's width at a time. So where an
  // element is added depends on its index alone, and not on the capacity.
  constexpr int64_t kBlocks = 256;
  constexpr int64_t kRun = gpu::kBlockThreads;
  const int64_t partial_count = kBlocks * (std::ssize(k.in) - 1);
  auto* partials = k.stream.scratch<double>(partial_count);
  double* sums = partials;
  for (const Tensor& gradient : std::span<const Tensor>(k.in).subspan(1)) {
    const auto* x = gradient.data<float>();
    const RowCount rows = gpu::rows_of(gradient);
    const int64_t width = gradient.width();
    const int64_t rounds = (rows.capacity * width + kBlocks * kRun - 1) / (kBlocks * kRun);
    gpu::reduce_each(
        k.stream, {kBlocks}, {rounds * kRun}, 0.0,
        [=] __device__(int64_t block, int64_t n) {
          const int64_t i = (n / kRun * kBlocks + block) * kRun + n % kRun;
          return i < rows.get() * width ? double{x[i]} * x[i] : 0.0;
        },
        gpu::Plus(), [=] __device__(int64_t block, double sum) { sums[block] = sum; });
    sums += kBlocks;
  }
  const auto* loss = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const ClipFactor op = *this;
  gpu::reduce_each(
      k.stream, {1}, {partial_count}, 0.0,
      [=] __device__(int64_t /*group*/, int64_t i) { return partials[i]; }, gpu::Plus(),
      [=] __device__(int64_t /*group*/, double total) { *out = op.factor(*loss, total); });
}

}  // namespace lockstep
