#include "trainer/ops/loss.h"
#include "trainer/graph/apply.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/graph/elementwise.h"
#include "trainer/ops/loss_cpu.h"

namespace lockstep {
namespace {

void require_scores(const Spec& spec) {
  require(spec.dtype == DType::kF32 && spec.row_shape.size() == 1 && spec.width() > 0,
          "needs a matrix of F32 scores");
}

template <class T>
void normalize_rows(const Tensor& logits, SoftmaxNormalizer* normalizers) {
  const auto* values = logits.data<T>();
  const int64_t width = logits.width();
  cpu::for_each(logits.rows(), 16 * width, [=](int64_t row) {
    normalizers[row] = normalizer_of(values + row * width, width);
  });
}

}  // namespace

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
  normalize_rows<float>(k.in[0], normalizers);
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

Specs NegativeLogLikelihood::infer(const Specs& in) const {
  require_inputs(in, {DType::kF32, DType::kI32});
  require_scores(in[0]);
  require(in[1].rows == in[0].rows && in[1].row_shape.empty(), "needs one label for each row");
  return {in[0].with_rows_of({})};
}

Gradients NegativeLogLikelihood::vjp(const Backward& b) const {
  return {apply(NegativeLogLikelihoodGrad{}, {b.grad[0], b.in[1], b.in[0]})[0]};
}

void NegativeLogLikelihood::cpu(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  const auto* labels = k.in[1].data<int32_t>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.in[0].width();
  cpu::for_each(k.out[0].rows(), 4, [=](int64_t row) {
    out[row] = label_loss(labels[row], width, [=](int32_t j) { return x[row * width + j]; });
  });
}

Specs NegativeLogLikelihoodGrad::infer(const Specs& in) const {
  require_inputs(in, {DType::kF32, DType::kI32, DType::kF32});
  require(in[0].is_like(NegativeLogLikelihood().infer({in[2], in[1]})[0]),
          "needs one gradient for each row");
  return {in[2]};
}

void NegativeLogLikelihoodGrad::cpu(const KernelArgs& k) const {
  const auto* grad = k.in[0].data<float>();
  const auto* labels = k.in[1].data<int32_t>();
  auto* out = k.out[0].data<float>();
  const int64_t width = k.out[0].width();
  cpu::for_each(k.out[0].rows(), width, [=](int64_t row) {
    std::fill_n(out + row * width, width, 0.0F);
    if (labels[row] >= 0 && labels[row] < width) out[row * width + labels[row]] = -grad[row];
  });
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
  // Log-probabilities are F32, and would take twice the memory of these logits.
  if (logits.dtype() == DType::kBf16) return apply(SoftmaxCrossEntropy{}, {logits, labels})[0];
  return apply(NegativeLogLikelihood{}, {log_softmax(logits), labels})[0];
}

Specs SoftmaxCrossEntropy::infer(const Specs& in) const {
  require_inputs(in, {float_type_of(in[0]), DType::kI32});
  return {NegativeLogLikelihood().infer({in[0].as(DType::kF32), in[1]})[0],
          in[0].with_rows_of({sizeof(SoftmaxNormalizer) / sizeof(float)}, DType::kF32)};
}

Gradients SoftmaxCrossEntropy::vjp(const Backward& b) const {
  return {apply(SoftmaxCrossEntropyGrad{}, {b.grad[0], b.in[0], b.in[1], b.out[1]})[0]};
}

void SoftmaxCrossEntropy::cpu(const KernelArgs& k) const {
  const auto* labels = k.in[1].data<int32_t>();
  auto* out = k.out[0].data<float>();
  SoftmaxNormalizer* normalizers = normalizers_in(k.out[1]);
  const int64_t width = k.in[0].width();
  with_float_type(k.in[0], [&]<class T>() {
    normalize_rows<T>(k.in[0], normalizers);
    const auto* x = k.in[0].data<T>();
    cpu::for_each(k.out[0].rows(), 4, [=](int64_t row) {
      out[row] = label_loss(labels[row], width, [=](int32_t j) {
        return normalizers[row].log_probability(x[row * width + j]);
      });
    });
  });
}

Specs SoftmaxCrossEntropyGrad::infer(const Specs& in) const {
  require(in.size() == 4, "needs four inputs");
  const Specs forward = SoftmaxCrossEntropy().infer({in[1], in[2]});
  require(in[0].is_like(forward[0]) && in[3].is_like(forward[1]),
          "needs one gradient and one normalizer for each row");
  return {in[1]};
}

void SoftmaxCrossEntropyGrad::cpu(const KernelArgs& k) const {
  with_float_type(k.out[0], [&]<class T>() {
    const LogitGradient<T> gradient(k);
    const int64_t width = k.out[0].width();
    cpu::for_each(k.out[0].rows(), 16 * width, [=](int64_t row) { gradient.write(row, 0, width); });
  });
}

Specs ScalarLoss::infer(const Specs& in) const {
  require_inputs(in, {DType::kF32, DType::kF32});
  require(in[0].row_shape == Shape{in[1].width()} && in[1].rows == in[0].rows,
          "needs one target for each output");
  return {in[0].with_rows_of(in[1].row_shape)};
}

Gradients ScalarLoss::vjp(const Backward& b) const {
  require(!b.needs[1], "scalar_loss: the targets have no gradient");
  return {apply(ScalarLossGrad{kind}, {b.grad[0], b.in[0], b.in[1]})[0]};
}

void ScalarLoss::cpu(const KernelArgs& k) const {
  cpu::map_elements(k.out[0], *this, k.in[0], k.in[1]);
}

Specs ScalarLossGrad::infer(const Specs& in) const {
  require(in.size() == 3 && in[0].is_like(ScalarLoss{kind}.infer({in[1], in[2]})[0]),
          "needs one gradient for each target, the outputs and the targets");
  return {in[1]};
}

void ScalarLossGrad::cpu(const KernelArgs& k) const {
  cpu::map_elements(k.out[0], *this, k.in[0], k.in[1], k.in[2]);
}

Tensor binary_cross_entropy(const Tensor& logits, const Tensor& targets) {
  return apply(ScalarLoss{ScalarLossKind::kBinaryCrossEntropy}, {logits, targets})[0];
}

Tensor squared_error(const Tensor& values, const Tensor& targets) {
  return apply(ScalarLoss{ScalarLossKind::kSquaredError}, {values, targets})[0];
}

}  // namespace lockstep
