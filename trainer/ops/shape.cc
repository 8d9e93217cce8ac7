#include "trainer/ops/shape.h"
#include "trainer/graph/apply.h"
#include "trainer/kernels/parallel.h"

namespace lockstep {
namespace {

Spec one_row_of(const Spec& spec) { return Spec::dense(spec.row_shape, spec.device, spec.dtype); }

void copy_columns(const Tensor& from, int64_t from_column, const Tensor& to, int64_t to_column,
                  int64_t count) {
  const size_t element = size_of(to.dtype());
  const std::byte* source = from.bytes().data() + from_column * element;
  std::byte* target = to.bytes().data() + to_column * element;
  const size_t source_bytes = from.spec().row_bytes();
  const size_t target_bytes = to.spec().row_bytes();
  cpu::for_each(to.rows(), count, [=](int64_t row) {
    std::copy_n(source + row * source_bytes, count * element, target + row * target_bytes);
  });
}

/// Sets columns `begin` to `end` - 1 of `sum` from `count` rows.
template <class T>
void add_up(const T* rows, int64_t count, int64_t width, float* sum, int64_t begin, int64_t end) {
  std::fill(sum + begin, sum + end, 0.0F);
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t j = begin; j < end; ++j) sum[j] += rows[row * width + j];
  }
}

template <class T>
void sum_rows_of(const KernelArgs& k) {
  const auto* x = k.in[0].data<T>();
  auto* out = k.out[0].data<float>();
  const int64_t rows = k.in[0].rows();
  const int64_t width = k.in[0].width();
  if (width == 1) {
    *out = static_cast<float>(cpu::sum(rows, [=](int64_t row) -> double { return x[row]; }));
    return;
  }
  // Runs of rows, which threads read as they wrote them.
  constexpr int64_t kRun = 64;
  const int64_t runs = (rows + kRun - 1) / kRun;
  auto* partials = k.stream.scratch<float>((k.in[0].spec().rows.capacity() / kRun + 1) * width);
  cpu::for_each(runs, kRun * width, [=](int64_t run) {
    add_up(x + run * kRun * width, std::min(kRun, rows - run * kRun), width, partials + run * width,
           0, width);
  });
  cpu::parallel_for(width, runs, [=](int64_t begin, int64_t end) {
    add_up(partials, runs, width, out, begin, end);
  });
}

}  // namespace

Specs AddBias::infer(const Specs& in) const {
  require_inputs(in, std::vector(2, float_type_of(in[0])));
  require(in[1].is_like(one_row_of(in[0])), "the bias must have the shape of a row");
  return {in[0]};
}

Gradients AddBias::vjp(const Backward& b) const {
  return {b.grad[0], b.needs[1] ? sum_rows(b.grad[0]) : Tensor()};
}

void AddBias::cpu(const KernelArgs& k) const {
  with_float_type(k.out[0], [&]<class T>() {
    const auto* x = k.in[0].data<T>();
    const auto* bias = k.in[1].data<T>();
    auto* out = k.out[0].data<T>();
    const int64_t width = k.out[0].width();
    cpu::for_each(k.out[0].rows(), width, [=](int64_t row) {
      LOCKSTEP_INDEPENDENT_ITERATIONS
      for (int64_t j = 0; j < width; ++j) out[row * width + j] = x[row * width + j] + bias[j];
    });
  });
}

Specs SumRows::infer(const Specs& in) const {
  require_inputs(in, {float_type_of(in[0])});
  return {one_row_of(in[0]).as(DType::kF32)};
}

Gradients SumRows::vjp(const Backward& b) const { return {repeat_row(b.grad[0], b.in[0])}; }

void SumRows::cpu(const KernelArgs& k) const {
  with_float_type(k.in[0], [&]<class T>() { sum_rows_of<T>(k); });
}

Specs RepeatRow::infer(const Specs& in) const {
  require(in.size() == 2 && in[0].is_like(one_row_of(in[1]).as(DType::kF32)),
          "the first input must be one row of the second, in F32");
  return {in[1].as(DType::kF32)};
}

Gradients RepeatRow::vjp(const Backward& b) const { return {sum_rows(b.grad[0])}; }

void RepeatRow::cpu(const KernelArgs& k) const {
  const auto* source = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  cpu::for_each(k.out[0].rows(), width,
                [=](int64_t row) { std::copy_n(source, width, out + row * width); });
}

Specs SumColumns::infer(const Specs& in) const {
  require_inputs(in, {DType::kF32});
  require(in[0].row_shape.size() == 1, "needs a matrix");
  return {in[0].with_rows_of({})};
}

Gradients SumColumns::vjp(const Backward& b) const {
  return {apply(RepeatColumn{}, {b.grad[0], b.in[0]})[0]};
}

void SumColumns::cpu(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.in[0].width();
  cpu::for_each(k.out[0].rows(), width, [=](int64_t row) {
    out[row] = cpu::sum(width, [=](int64_t j) { return x[row * width + j]; });
  });
}

Specs RepeatColumn::infer(const Specs& in) const {
  require(in.size() == 2 && in[0].is_like(SumColumns().infer({in[1]})[0]),
          "the first input must have one number for each row of the second");
  return {in[1]};
}

void RepeatColumn::cpu(const KernelArgs& k) const {
  const auto* source = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  cpu::for_each(k.out[0].rows(), width,
                [=](int64_t row) { std::fill_n(out + row * width, width, source[row]); });
}

Tensor sum_columns(const Tensor& x) { return apply(SumColumns{}, {x})[0]; }

Tensor add_bias(const Tensor& x, const Tensor& bias) { return apply(AddBias{}, {x, bias})[0]; }

Tensor sum_rows(const Tensor& x) { return apply(SumRows{}, {x})[0]; }

Tensor repeat_row(const Tensor& row, const Tensor& like) {
  return apply(RepeatRow{}, {row, like})[0];
}

Specs Concat::infer(const Specs& in) const {
  require_inputs(in, std::vector(in.size(), float_type_of(in[0])));
  int64_t width = 0;
  for (const Spec& part : in) {
    require(part.rows == in[0].rows && part.row_shape.size() == 1,
            "needs matrices with the same rows");
    width += part.width();
  }
  return {in[0].with_rows_of({width})};
}

Gradients Concat::vjp(const Backward& b) const {
  Gradients gradients(b.in.size());
  int64_t first = 0;
  for (size_t i = 0; i < b.in.size(); first += b.in[i++].width()) {
    if (b.needs[i]) gradients[i] = apply(SliceColumns{first, b.in[i].width()}, {b.grad[0]})[0];
  }
  return gradients;
}

void Concat::cpu(const KernelArgs& k) const {
  int64_t first = 0;
  for (const Tensor& part : k.in) {
    copy_columns(part, 0, k.out[0], first, part.width());
    first += part.width();
  }
}

Specs SliceColumns::infer(const Specs& in) const {
  require_inputs(in, {float_type_of(in[0])});
  require(in[0].row_shape.size() == 1 && first >= 0 && count >= 0 && count <= in[0].width() - first,
          "needs a matrix that has those columns");
  return {in[0].with_rows_of({count})};
}

void SliceColumns::cpu(const KernelArgs& k) const {
  copy_columns(k.in[0], first, k.out[0], 0, count);
}

Tensor concat(const Tensors& parts) {
  return parts.size() == 1 ? parts[0] : apply(Concat{}, parts)[0];
}

Specs Flatten::infer(const Specs& in) const {
  require_inputs(in, {DType::kF32});
  require(!in[0].levels.empty(), "needs sequences, and its input has no offsets");
  require(length >= 1 && in[0].width() <= INT32_MAX / length,
          "the length must be at least 1, and a flat row below 2^31 values");
  Spec out = in[0].with_rows_of({length * in[0].width()});
  out.rows = out.levels.back().sequences();
  out.levels.pop_back();
  return {out};
}

Gradients Flatten::vjp(const Backward& b) const {
  return {apply(FlattenGrad{length}, {b.grad[0], b.in[0]})[0]};
}

void Flatten::cpu(const KernelArgs& k) const {
  const FlattenCopy copy(length, k.in[0].spec(), k);
  const int64_t width = k.out[0].width();
  cpu::for_each(k.out[0].rows(), width, [=](int64_t row) { copy.forward(row, 0, width); });
}

Specs FlattenGrad::infer(const Specs& in) const {
  require(in.size() == 2 && in[0].is_like(Flatten{length}.infer({in[1]})[0]),
          "needs one row for each sequence, and the flattened input");
  return {in[1]};
}

void FlattenGrad::cpu(const KernelArgs& k) const {
  const auto* grad = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const int32_t* starts = k.in[1].spec().levels.back().for_kernel().starts;
  const int64_t width = k.out[0].width();
  const int64_t flat_width = k.in[0].width();
  cpu::for_each(k.in[0].rows(), flat_width, [=](int64_t sequence) {
    float* begin = out + starts[sequence] * width;
    float* end = out + starts[sequence + 1] * width;
    std::fill(std::copy_n(grad + sequence * flat_width, std::min(end - begin, flat_width), begin),
              end, 0.0F);
  });
}

Tensor flatten(const Tensor& x, int64_t length) { return apply(Flatten{length}, {x})[0]; }

}  // namespace lockstep
