#include "trainer/ops/clip.h"

#include <numeric>

#include "trainer/kernels/parallel.h"
#include "trainer/kernels/row_sums.h"

namespace lockstep {
namespace {

/// `sum_of(first, end)` gives the squares of those of the `count` items, which each have `cost`.
template <class SumOf>
OrderFreeSum sum_in_pieces(Stream& stream, int64_t count, int64_t cost, const SumOf& sum_of) {
  constexpr int64_t kPieceCost = 16384;
  const int64_t step = std::max<int64_t>(kPieceCost / cost, 1);
  const int64_t pieces = (count + step - 1) / step;
  auto* sums = stream.scratch<OrderFreeSum>(pieces);
  cpu::for_each(pieces, kPieceCost, [=](int64_t piece) {
    sums[piece] = sum_of(piece * step, std::min((piece + 1) * step, count));
  });
  return std::accumulate(sums, sums + pieces, OrderFreeSum{});
}

OrderFreeSum squares_on_cpu(Stream& stream, const Tensor& x, bool by_rows) {
  if (x.dtype() == DType::kI64)
    return std::accumulate(sums_in(x), sums_in(x) + x.rows(), OrderFreeSum{});
  const auto* values = x.data<float>();
  if (!by_rows) {
    return sum_in_pieces(stream, x.size(), 1, [=](int64_t first, int64_t end) {
      return OrderFreeSum::of(cpu::squares_of_strip(end - first, values + first));
    });
  }
  const int64_t width = x.width();
  return sum_in_pieces(stream, x.rows(), width + 16, [=](int64_t first, int64_t end) {
    OrderFreeSum sum{};
    for (int64_t row = first; row < end; ++row)
      sum = sum + OrderFreeSum::of(cpu::squares_of_row(values + row * width, width));
    return sum;
  });
}

}  // namespace

Specs SumOfSquares::infer(const Specs& in) const {
  require(!in.empty(), "needs an input");
  for (const Spec& x : in) {
    require(x.dtype == DType::kF32 || x == spec_of_sums(x.rows.capacity(), x.device),
            "needs F32 values, or sums of squares");
  }
  return {spec_of_sums(1, in[0].device)};
}

void SumOfSquares::cpu(const KernelArgs& k) const {
  OrderFreeSum total{};
  for (const Tensor& x : k.in) total = total + squares_on_cpu(k.stream, x, by_rows);
  *sums_in(k.out[0]) = total;
}

Specs ClipFactor::infer(const Specs& in) const {
  require_inputs(in, {DType::kF32, DType::kI64});
  require(in[0] == Spec::dense({}, in[0].device) && in[1] == spec_of_sums(1, in[0].device),
          "needs a scalar loss, and one sum of squares");
  return {in[0], in[0]};
}

void ClipFactor::cpu(const KernelArgs& k) const {
  const double norm = std::sqrt(sums_in(k.in[1])->value());
  *k.out[0].data<float>() = factor(*k.in[0].data<float>(), norm);
  *k.out[1].data<float>() = static_cast<float>(norm);
}

}  // namespace lockstep
