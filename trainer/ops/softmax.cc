#include "trainer/ops/softmax.h"

#include "trainer/graph/apply.h"
#include "trainer/graph/elementwise.h"

namespace lockstep {

void require_scores(const Spec& spec) {
  require(spec.dtype == DType::kF32 && spec.row_shape.size() == 1 && spec.width() > 0,
          "needs a matrix of F32 scores");
}

void cpu::normalize_rows(const Tensor& logits, SoftmaxNormalizer* normalizers) {
  const auto* values = logits.data<float>();
  const int64_t width = logits.width();
  for_each(logits.rows(), 16 * width, [=](int64_t row) {
    const float* x = values + row * width;
    const float largest = reduce(
        width, -INFINITY, [=](int64_t j) { return x[j]; },
        [](float a, float b) { return a > b ? a : b; });
    normalizers[row] = {largest,
                        std::log(sum(width, [=](int64_t j) { return math::exp(x[j] - largest); }))};
  });
}

Specs LogSoftmax::infer(const Specs& in) const {
  require_scores(in[0]);
  return infer_elementwise(in, 1);
}

Gradients LogSoftmax::vjp(const Backward& b) const {
  return {apply(LogSoftmaxGrad{}, {b.grad[0], b.out[0]})[0]};
}

void LogSoftmax::cpu(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  auto* normalizers = k.stream.scratch<SoftmaxNormalizer>(k.in[0].spec().rows.capacity());
  cpu::normalize_rows(k.in[0], normalizers);
  cpu::for_each(k.out[0].rows(), width, [=](int64_t row) {
    const SoftmaxNormalizer normalizer = normalizers[row];
    for (int64_t i = row * width; i < (row + 1) * width; ++i)
      out[i] = normalizer.log_probability(x[i]);
  });
}

Specs LogSoftmaxGrad::infer(const Specs& in) const {
  require_scores(in[0]);
  return infer_elementwise(in, 2);
}

void LogSoftmaxGrad::cpu(const KernelArgs& k) const {
  const auto* grad = k.in[0].data<float>();
  const auto* y = k.in[1].data<float>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  cpu::for_each(k.out[0].rows(), 16 * width, [=](int64_t row) {
    const int64_t first = row * width;
    const float total = cpu::sum(width, [=](int64_t j) { return grad[first + j]; });
    for (int64_t i = first; i < first + width; ++i) out[i] = log_softmax_grad(grad[i], y[i], total);
  });
}

Specs ArgMax::infer(const Specs& in) const {
  require_inputs(in, {DType::kF32});
  require_scores(in[0]);
  return {in[0].with_rows_of({}, DType::kI32)};
}

void ArgMax::cpu(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  auto* out = k.out[0].data<int32_t>();
  const int64_t width = k.in[0].width();
  cpu::for_each(k.out[0].rows(), 4 * width,
                [=](int64_t row) { out[row] = column_of_largest(x + row * width, width); });
}

Tensor log_softmax(const Tensor& logits) { return apply(LogSoftmax{}, {logits})[0]; }

Tensor argmax(const Tensor& x) { return apply(ArgMax{}, {x})[0]; }

}  // namespace lockstep
