#include "trainer/ops/embedding.h"
#include <bit>
#include "trainer/graph/apply.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/kernels/parallel.h"
#include "trainer/kernels/row_sums.h"
#include "trainer/ops/elementwise.h"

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

void require_sparse_rows(const Spec& ids, const Spec& values, const Shape& row_shape) {
  require(ids.dtype == DType::kI32 && ids.row_shape.empty() && values.dtype == DType::kF32 &&
              ids.rows == values.rows,
          "needs one I32 id for each row of F32 values");
  require(values.row_shape == row_shape, "the rows differ in shape");
}

Specs SumById::infer(const Specs& in) const {
  require(in.size() % 2 == 0, "needs as many lists of ids as of values");
  const size_t parts = in.size() / 2;
  int64_t capacity = 0;
  for (size_t i = 0; i < parts; ++i) {
    require_sparse_rows(in[i], in[parts + i], in.back().row_shape);
    capacity += in[i].rows.capacity();
  }
  const Spec ids{DType::kI32, in[0].device, Extent::up_to(capacity, in[0].device)};
  return {ids, ids.with_rows_of(in.back().row_shape)};
}

void SumById::cpu(const KernelArgs& k) const {
  const size_t parts = k.in.size() / 2;
  const IdGroups groups = cpu::group_ids(k.stream, std::span(k.in).first(parts), k.out[0]);
  const int64_t width = k.out[1].width();
  auto* rows = k.stream.scratch<const float*>(k.out[0].spec().rows.capacity());
  int64_t position = 0;
  for (const Tensor& values : std::span(k.in).last(parts)) {
    const auto* first = values.data<float>();
    for (int64_t i = 0, n = values.rows(); i < n; ++i) rows[position++] = first + i * width;
  }
  cpu::add_groups([=](int64_t i) { return rows[groups.members[i]]; }, groups.starts,
                  k.out[0].rows(), width, k.out[1].data<float>());
}

Specs AddSparse::infer(const Specs& in) const {
  require_inputs(in, {DType::kF32, DType::kI32, DType::kF32});
  require(!in[0].rows.is_varying(), "the table must have a fixed number of rows");
  require_sparse_rows(in[1], in[2], in[0].row_shape);
  return {in[0]};
}

void AddSparse::cpu(const KernelArgs& k) const {
  check_ids(k.in[1], k.in[0]);
  const auto* ids = k.in[1].data<int32_t>();
  const auto* values = k.in[2].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  std::copy_n(k.in[0].data<float>(), k.in[0].size(), out);
  cpu::for_each(k.in[1].rows(), width, [=](int64_t row) {
    for (int64_t j = 0; j < width; ++j) out[ids[row] * width + j] += values[row * width + j];
  });
}

SparseRows sum_by_id(const std::vector<SparseRows>& parts) {
  Tensors inputs;
  for (const SparseRows& part : parts) inputs.push_back(part.ids);
  for (const SparseRows& part : parts) inputs.push_back(part.values);
  const Tensors summed = apply(SumById{}, inputs);
  return {summed[0], summed[1]};
}

Gradient consolidate(const Gradient& gradient, const Tensor& variable) {
  if (gradient.is_zero()) return fill_like(variable, 0);
  if (gradient.sparse.empty()) return gradient;
  const SparseRows rows =
      gradient.sparse.size() == 1 ? gradient.sparse[0] : sum_by_id(gradient.sparse);
  if (!gradient.dense.defined()) return rows;
  return apply(AddSparse{}, {gradient.dense, rows.ids, rows.values})[0];
}

namespace {

bool adds_rows(PoolType type) {
  return type == PoolType::kSum || type == PoolType::kAverage || type == PoolType::kSqrt;
}

const int32_t* sequence_of_each_row(Stream& stream, const Tensor& ragged) {
  const OffsetsView offsets = ragged.spec().levels.back().for_kernel();
  auto* sequence_of = stream.scratch<int32_t>(ragged.spec().rows.capacity());
  cpu::parallel_for(offsets.sequences.get(), 8, [=](int64_t begin, int64_t end) {
    // Marks where sequences start, and then fills the gaps: short loops would be mispredicted.
    const int32_t* starts = offsets.starts;
    std::fill(sequence_of + starts[begin], sequence_of + starts[end], 0);
    for (int64_t i = begin; i < end && starts[i] < starts[end]; ++i) {
      sequence_of[starts[i]] = static_cast<int32_t>(i);
    }
    for (int32_t row = starts[begin], latest = 0; row < starts[end]; ++row) {
      sequence_of[row] = latest = std::max(latest, sequence_of[row]);
    }
  });
  return sequence_of;
}

/// For each sequence of a pooling that adds rows, the gradient that all of its rows get.
const float* share_of_each_row(Stream& stream, const PoolBackward& backward) {
  if (backward.type == PoolType::kSum) return backward.grad;
  auto* shares = stream.scratch<float>(backward.offsets.sequences.capacity * backward.width);
  cpu::for_each(backward.offsets.sequences.get(), backward.width, [=](int64_t sequence) {
    float* share = shares + sequence * backward.width;
    backward.spread(sequence, 0, 0, backward.width, [=](int64_t j, float g) { share[j] = g; });
  });
  return shares;
}

/// Sums the gradients of one id's rows, for any kind of pooling.
void sum_pooled_group(const PoolBackward& backward, const IdGroups& groups,
                      const int32_t* sequence_of, int64_t group, float* sum) {
  const int32_t first = groups.members[groups.starts[group]];
  backward.spread(sequence_of[first], first, 0, backward.width,
                  [=](int64_t j, float g) { sum[j] = g; });
  for (int32_t i = groups.starts[group] + 1; i < groups.starts[group + 1]; ++i) {
    const int32_t row = groups.members[i];
    backward.spread(sequence_of[row], row, 0, backward.width,
                    [=](int64_t j, float g) { sum[j] += g; });
  }
}

}  // namespace

Specs PooledEmbedding::infer(const Specs& in) const {
  return pooling().infer(Embedding().infer(in));
}

void PooledEmbedding::cpu(const KernelArgs& k) const {
  check_ids(k.in[1], k.in[0]);
  const PoolForward forward(pooling(), k.in[1], k.out);
  const int64_t width = forward.width;
  const cpu::IndexedRows rows{k.in[0].data<float>(), width, k.in[1].data<int32_t>()};
  const int64_t count = k.in[1].rows();
  const int64_t sequences = k.out[0].rows();
  cpu::for_each(sequences, count * width / (sequences + 1), [=](int64_t sequence) {
    const int32_t begin = forward.starts[sequence];
    const int32_t end = forward.starts[sequence + 1];
    if (begin == end || !adds_rows(forward.type)) {
      forward.pool(rows, sequence, 0, width);
      return;
    }
    cpu::add_rows(rows, {begin, end, count}, width, forward.out + sequence * width,
                  pool_divisor(forward.type, end - begin));
  });
}

Specs PooledEmbeddingGrad::infer(const Specs& in) const {
  require(in.size() >= 2, "needs a gradient and the ids");
  Specs unfused = in;
  unfused[1] = in[1].with_rows_of(in[0].row_shape);
  return SumById().infer({in[1], SequencePoolGrad{pooltype}.infer(unfused)[0]});
}

void PooledEmbeddingGrad::cpu(const KernelArgs& k) const {
  const PoolBackward backward(pooltype, k.in);
  const int32_t* sequence_of = sequence_of_each_row(k.stream, k.in[1]);
  const bool is_sum = adds_rows(pooltype);
  const IdGroups groups =
      cpu::group_ids(k.stream, {&k.in[1], 1}, k.out[0], is_sum ? sequence_of : nullptr);
  auto* sums = k.out[1].data<float>();
  const int64_t width = backward.width;
  if (!is_sum) {
    cpu::for_each(k.out[0].rows(), 2 * width, [=](int64_t g) {
      sum_pooled_group(backward, groups, sequence_of, g, sums + g * width);
    });
    return;
  }
  const cpu::IndexedRows shares{share_of_each_row(k.stream, backward), width, groups.members};
  cpu::add_groups(shares, groups.starts, k.out[0].rows(), width, sums);
}

}  // namespace lockstep
