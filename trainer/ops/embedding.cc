#include "trainer/ops/embedding.h"
#include <bit>
#include <numeric>
#include "trainer/graph/apply.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/kernels/parallel.h"
#include "trainer/kernels/row_sums.h"
#include "trainer/ops/elementwise.h"

namespace lockstep {

Specs Embedding::infer(const Specs& in) const {
  const bool has_wide_ids = in.size() == 2 && in[1].dtype == DType::kI64;
  require_inputs(in, {DType::kF32, has_wide_ids ? DType::kI64 : DType::kI32});
  require(in[1].row_shape.empty(), "needs one id in each row");
  return {in[1].with_rows_of(in[0].row_shape)};
}

Gradients Embedding::vjp(const Backward& b) const {
  return {SparseRows{b.in[1], b.grad[0], b.sources}};
}

void Embedding::cpu(const KernelArgs& k) const {
  check_ids(k.in[1], k.in[0]);
  const auto* table = k.in[0].data<float>();
  const auto* ids = k.in[1].data<int32_t>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  const int64_t rows = k.out[0].rows();
  cpu::for_each(rows, width + 16, [=](int64_t row) {
    const float* coming = table + ids[std::min(row + cpu::kRowsAhead, rows - 1)] * width;
    for (int64_t j = 0; j < width; j += cpu::kFloatsPerLine) __builtin_prefetch(coming + j);
    LOCKSTEP_INDEPENDENT_ITERATIONS
    for (int64_t j = 0; j < width; ++j) out[row * width + j] = table[ids[row] * width + j];
  });
}

Gradients DenseEmbedding::vjp(const Backward& b) const {
  return {dense_gradient(Embedding::vjp(b)[0], b.in[0])};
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

Tensor dense_embedding(const Tensor& table, const Tensor& ids) {
  return apply(DenseEmbedding{}, {table, ids})[0];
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

void require_sparse_rows(const Spec& ids, const Spec& values, const Shape& row_shape,
                         const Spec* sources) {
  require(ids.dtype == DType::kI32 && ids.row_shape.empty() && values.dtype == DType::kF32 &&
              (sources != nullptr ? sources->is_like(ids) : ids.rows == values.rows),
          "needs one I32 id for each row of F32 values, or for each of their sources");
  require(values.row_shape == row_shape, "the rows differ in shape");
}

Specs SumById::infer(const Specs& in) const {
  const bool has_sources = in.size() == 3;
  require(has_sources || in.size() % 2 == 0, "needs as many lists of ids as of values");
  const size_t parts = in.size() / 2;
  const Shape& row_shape = in[parts].row_shape;
  int64_t capacity = 0;
  for (size_t i = 0; i < parts; ++i) {
    require_sparse_rows(in[i], in[parts + i], row_shape, has_sources ? &in[2] : nullptr);
    capacity += in[i].rows.capacity();
  }
  const Spec ids{DType::kI32, in[0].device, Extent::up_to(capacity, in[0].device)};
  return {ids, ids.with_rows_of(row_shape)};
}

void SumById::cpu(const KernelArgs& k) const {
  const size_t parts = k.in.size() / 2;
  const cpu::SortedIds sorted = cpu::sort_ids(k.stream, std::span(k.in).first(parts),
                                              k.in.size() == 3 ? k.in[2].data<int32_t>() : nullptr);
  k.out[0].spec().rows.set_count(sorted.groups);
  std::copy_n(sorted.ids, sorted.groups, k.out[0].data<int32_t>());

  // Where each part's rows begin among the members.
  std::vector<std::pair<int64_t, const float*>> firsts;
  for (int64_t first = 0; const Tensor& values : std::span(k.in).subspan(parts, parts)) {
    firsts.emplace_back(first, values.data<float>());
    first += values.rows();
  }
  const int64_t width = k.out[1].width();
  const auto row_at = [&firsts, sorted, width](int64_t i) {
    auto part = firsts.rbegin();
    while (part->first > sorted.members[i]) ++part;
    return part->second + (sorted.members[i] - part->first) * width;
  };
  auto* sums = k.out[1].data<float>();
  cpu::for_each_group(sorted.starts, sorted.groups, width, [=](int64_t group, cpu::RowSpan rows) {
    cpu::add_rows(row_at, rows, width, sums + group * width);
  });
}

void require_lane_starts(const Spec& lane_starts) {
  require(lane_starts.dtype == DType::kI32 && lane_starts.row_shape.empty() &&
              !lane_starts.rows.is_varying() && lane_starts.rows.count() >= 2,
          "needs the I32 start of each lane, and the end of the last");
}

Specs SumByLanes::infer(const Specs& in) const {
  require(in.size() == 4, "needs ids, values, sources and the lanes' starts");
  require_lane_starts(in[3]);
  const Specs rows(in.begin(), in.end() - 1);
  Specs out = SumById().infer(rows);
  if (in[0].device != Device::kCpu)
    std::ranges::copy(SumById().infer(rows), std::back_inserter(out));
  return out;
}

void SumByLanes::cpu(const KernelArgs& k) const {
  const cpu::SortedIds sorted =
      cpu::sort_ids(k.stream, std::span(k.in).first(1), k.in[2].data<int32_t>());
  k.out[0].spec().rows.set_count(sorted.groups);
  std::copy_n(sorted.ids, sorted.groups, k.out[0].data<int32_t>());
  const int64_t width = k.out[1].width();
  const cpu::IndexedRows terms{k.in[1].data<float>(), width, sorted.members};
  const std::span<const int32_t> lane_ends = lane_ends_of(k.in[3]);
  auto* sums = k.out[1].data<float>();
  cpu::for_each_group(sorted.starts, sorted.groups, width, [=](int64_t group, cpu::RowSpan rows) {
    cpu::sum_strips_by_lane(terms, rows, lane_ends,
                            [=](int64_t first, int64_t columns, const float* sum) {
                              std::copy_n(sum, columns, sums + group * width + first);
                            });
  });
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
  if (out != k.in[0].data<float>()) std::copy_n(k.in[0].data<float>(), k.in[0].size(), out);
  cpu::for_each(k.in[1].rows(), width, [=](int64_t row) {
    for (int64_t j = 0; j < width; ++j) out[ids[row] * width + j] += values[row * width + j];
  });
}

Specs NumberRows::infer(const Specs& in) const {
  require(in.size() == 1, "needs one input");
  return {in[0].with_rows_of({}, DType::kI32)};
}

void NumberRows::cpu(const KernelArgs& k) const {
  auto* numbers = k.out[0].data<int32_t>();
  std::iota(numbers, numbers + k.out[0].rows(), 0);
}

SparseRows sum_by_id(const std::vector<SparseRows>& parts) {
  if (parts.size() == 1 && parts[0].is_summed) return parts[0];
  const bool has_lanes = parts.size() == 1 && parts[0].lane_starts.defined();
  Tensors inputs;
  if (parts.size() == 1 && parts[0].sources.defined()) {
    inputs = {parts[0].ids, parts[0].values, parts[0].sources};
    if (has_lanes) inputs.push_back(parts[0].lane_starts);
  } else {
    Tensors values;
    for (const SparseRows& part : parts) {
      const SparseRows plain = part.sources.defined() ? sum_by_id({part}) : part;
      inputs.push_back(plain.ids);
      values.push_back(cast(plain.values, DType::kF32));
    }
    inputs.insert(inputs.end(), values.begin(), values.end());
  }
  const Tensors summed = apply(has_lanes ? Op(SumByLanes{}) : Op(SumById{}), inputs);
  return {.ids = summed[0], .values = summed[1], .is_summed = true};
}

Tensor dense_gradient(const Gradient& gradient, const Tensor& variable) {
  Tensor dense = gradient.dense.defined() ? gradient.dense : fill_like(variable, 0);
  if (gradient.sparse.empty()) return dense;
  const SparseRows rows = sum_by_id(gradient.sparse);
  return apply(AddSparse{}, {dense, rows.ids, rows.values})[0];
}

SparseRows joined_rows(const std::vector<SparseRows>& parts, const Tensor& table) {
  if (parts.empty()) {
    const Spec none = Spec::dense({0}, table.device(), DType::kI32);
    return {Tensor::zeros(none), Tensor::zeros(none.with_rows_of(table.spec().row_shape)),
            Tensor::zeros(none)};
  }
  const SparseRows rows = parts.size() == 1 ? parts[0] : sum_by_id(parts);
  return {rows.ids, cast(rows.values, DType::kF32),
          rows.sources.defined() ? rows.sources : apply(NumberRows{}, {rows.ids})[0]};
}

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

}  // namespace lockstep
