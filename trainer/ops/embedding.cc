#include "trainer/ops/embedding.h"

#include <bit>

#include "trainer/graph/apply.h"
#include "trainer/ops/multiply.h"
#include "trainer/ops/sparse_rows.h"
#include "trainer/tensor/parallel.h"

namespace lockstep {

Specs Embedding::infer(const Specs& in) const {
  require_inputs(in, {DType::kF32, DType::kI32});
  require(!in[0].rows.is_varying(), "the table must have a fixed number of rows");
  require(in[1].row_shape.empty(), "needs one id in each row");
  return {in[1].with_rows_of(in[0].row_shape)};
}

Gradients Embedding::vjp(const Backward& b) const { return {sum_by_id({{b.in[1], b.grad[0]}})}; }

void Embedding::cpu(const KernelArgs& k) const {
  check_ids(k.in[1], k.in[0]);
  const auto* table = k.in[0].data<float>();
  const auto* ids = k.in[1].data<int32_t>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  cpu::for_each(k.out[0].rows(), width, [=](int64_t row) {
    for (int64_t j = 0; j < width; ++j) out[row * width + j] = table[ids[row] * width + j];
  });
}

Specs UnpackIds::infer(const Specs& in) const {
  require_inputs(in, {DType::kI32});
  require(in[0].row_shape == Shape{2}, "needs an id and a weight in each row");
  require(width >= 1 && width <= INT32_MAX, "the width must be at least 1, and below 2^31");
  return {in[0].with_rows_of({}, DType::kI32), in[0].with_rows_of({width})};
}

void UnpackIds::cpu(const KernelArgs& k) const {
  const auto* pairs = k.in[0].data<int32_t>();
  auto* ids = k.out[0].data<int32_t>();
  auto* weights = k.out[1].data<float>();
  cpu::for_each(k.out[0].rows(), width, [=, width = width](int64_t row) {
    ids[row] = pairs[2 * row];
    std::fill_n(weights + row * width, width, std::bit_cast<float>(pairs[2 * row + 1]));
  });
}

Tensor weighted_embedding(const Tensor& table, const Tensor& pairs) {
  const Tensors unpacked = apply(UnpackIds{table.width()}, {pairs});
  return multiply(embedding(table, unpacked[0]), unpacked[1]);
}

Tensor embedding(const Tensor& table, const Tensor& ids) {
  return apply(Embedding{}, {table, ids})[0];
}

void check_ids(const Tensor& ids, const Tensor& table) {
  const int64_t rows = table.rows();
  const std::span<const int32_t> all(ids.data<int32_t>(), ids.rows());
  uint32_t largest = 0;
  cpu::with_vector_width([&]<int>() {
    largest = cpu::reduce(
        std::ssize(all), 0U, [=](int64_t i) { return static_cast<uint32_t>(all[i]); },
        [](uint32_t a, uint32_t b) { return std::max(a, b); });
  });
  if (largest < rows) return;
  for (const int32_t id : all) {
    if (!is_row(id, rows)) throw InputError("id {} is outside a table of {} rows", id, rows);
  }
}

}  // namespace lockstep
