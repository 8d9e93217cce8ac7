#include "trainer/kernels/launch.cuh"
#include "trainer/ops/clip.h"

namespace lockstep {
namespace {

/// An input is dealt out to a fixed number of blocks, a block's width at a time. So where an
/// element is added depends on its index alone, and not on the capacity.
constexpr int64_t kNormBlocks = 1024;

struct DealtIndex {
  __device__ int64_t operator()(int64_t block, int64_t n) const {
    constexpr int64_t kRun = gpu::kBlockThreads;
    return (n / kRun * kNormBlocks + block) * kRun + n % kRun;
  }
};

/// Writes a sum for each block. Returns how many blocks have any of the input.
int64_t sum_squares_by_block(Stream& stream, const Tensor& input, bool by_rows,
                             OrderFreeSum* sums) {
  const RowCount rows = gpu::rows_of(input);
  const int64_t width = input.dtype() == DType::kI64 ? 1 : input.width();
  const int64_t runs = gpu::blocks_for(rows.capacity * width);
  const RowCount blocks{std::min(runs, kNormBlocks)};
  const RowCount length{(runs + kNormBlocks - 1) / kNormBlocks * gpu::kBlockThreads};
  const auto keep = [=] __device__(int64_t block, OrderFreeSum sum) { sums[block] = sum; };
  if (input.dtype() == DType::kI64) {
    const OrderFreeSum* given = sums_in(input);
    gpu::reduce_each(
        stream, blocks, length, OrderFreeSum{},
        [=] __device__(int64_t block, int64_t n) {
          const int64_t i = DealtIndex()(block, n);
          return i < rows.get() ? given[i] : OrderFreeSum{};
        },
        gpu::Plus(), keep);
    return blocks.capacity;
  }
  const auto* x = input.data<float>();
  const auto square = [=] __device__(int64_t block, int64_t n) {
    const int64_t i = DealtIndex()(block, n);
    return i < rows.get() * width ? double{x[i]} * x[i] : 0.0;
  };
  if (by_rows) {
    gpu::reduce_each(
        stream, blocks, length, OrderFreeSum{},
        [=] __device__(int64_t block, int64_t n) { return OrderFreeSum::of(square(block, n)); },
        gpu::Plus(), keep);
  } else {
    gpu::reduce_each(
        stream, blocks, length, 0.0, square, gpu::Plus(),
        [=] __device__(int64_t block, double sum) { sums[block] = OrderFreeSum::of(sum); });
  }
  return blocks.capacity;
}

}  // namespace

void SumOfSquares::cuda(const KernelArgs& k) const {
  auto* partials = k.stream.scratch<OrderFreeSum>(kNormBlocks * k.in.size());
  int64_t count = 0;
  for (const Tensor& x : k.in)
    count += sum_squares_by_block(k.stream, x, by_rows, partials + count);
  OrderFreeSum* total = sums_in(k.out[0]);
  gpu::reduce_each(
      k.stream, {1}, {count}, OrderFreeSum{},
      [=] __device__(int64_t /*group*/, int64_t i) { return partials[i]; }, gpu::Plus(),
      [=] __device__(int64_t /*group*/, OrderFreeSum sum) { *total = sum; });
}

void ClipFactor::cuda(const KernelArgs& k) const {
  const auto* loss = k.in[0].data<float>();
  const OrderFreeSum* squares = sums_in(k.in[1]);
  auto* out = k.out[0].data<float>();
  auto* norm = k.out[1].data<float>();
  const ClipFactor op = *this;
  gpu::for_each(k.stream, {1}, 1, [=] __device__(int64_t /*row*/, int64_t /*column*/) {
    const double root = sqrt(squares->value());
    *out = op.factor(*loss, root);
    *norm = static_cast<float>(root);
  });
}

}  // namespace lockstep
