#include "trainer/ops/interaction.h"

#include "trainer/graph/apply.h"
#include "trainer/kernels/parallel.h"

namespace lockstep {

Specs PairwiseDots::infer(const Specs& in) const {
  constexpr int64_t kMostVectors = 4096;
  require_inputs(in, {DType::kF32});
  require(count >= 2 && count <= kMostVectors, "needs 2 to 4096 vectors in a row");
  require(in[0].row_shape.size() == 1 && in[0].width() % count == 0,
          "needs a matrix whose rows are vectors of one width");
  return {in[0].with_rows_of({column_of(count, 0)})};
}

Gradients PairwiseDots::vjp(const Backward& b) const {
  return {apply(PairwiseDotsGrad{count}, {b.grad[0], b.in[0]})[0]};
}

void PairwiseDots::cpu(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t dim = k.in[0].width() / count;
  const int64_t pairs = k.out[0].width();
  cpu::parallel_for(k.in[0].rows(), pairs * dim, [=, count = count](int64_t begin, int64_t end) {
    // With the vectors as columns, a tile of pairs is summed side by side, each in plain order.
    constexpr int64_t kTile = 16;
    const int64_t padded = count + kTile;
    std::vector<float> columns(dim * padded);
    for (int64_t row = begin; row < end; ++row) {
      const float* vectors = x + row * count * dim;
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t d = 0; d < dim; ++d) columns[d * padded + i] = vectors[i * dim + d];
      }
      for (int64_t i = 1; i < count; ++i) {
        for (int64_t first = 0; first < i; first += kTile) {
          float sums[kTile] = {};
          for (int64_t d = 0; d < dim; ++d) {
#pragma GCC unroll 1
            for (int64_t j = 0; j < kTile; ++j)
              sums[j] += vectors[i * dim + d] * columns[d * padded + first + j];
          }
          std::copy_n(sums, std::min(kTile, i - first), out + row * pairs + column_of(i, first));
        }
      }
    }
  });
}

Specs PairwiseDotsGrad::infer(const Specs& in) const {
  require(in.size() == 2 && in[0].is_like(PairwiseDots{count}.infer({in[1]})[0]),
          "needs a gradient for each pair, and the vectors");
  return {in[1]};
}

void PairwiseDotsGrad::cpu(const KernelArgs& k) const {
  const auto* grad = k.in[0].data<float>();
  const auto* x = k.in[1].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t dim = k.in[1].width() / count;
  const int64_t pairs = k.in[0].width();
  cpu::for_each(k.in[1].rows(), 2 * pairs * dim, [=, count = count](int64_t row) {
    for (int64_t i = 0; i < count; ++i) {
      float* sum = out + (row * count + i) * dim;
      std::fill_n(sum, dim, 0.0F);
      for (int64_t j = 0; j < count; ++j) {
        if (j == i) continue;
        const float factor =
            grad[row * pairs + PairwiseDots::column_of(std::max(i, j), std::min(i, j))];
        const float* other = x + (row * count + j) * dim;
        LOCKSTEP_INDEPENDENT_ITERATIONS
        for (int64_t d = 0; d < dim; ++d) sum[d] += factor * other[d];
      }
    }
  });
}

Tensor pairwise_dots(const Tensor& x, int64_t count) { return apply(PairwiseDots{count}, {x})[0]; }

}  // namespace lockstep
