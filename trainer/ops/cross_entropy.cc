#include "trainer/ops/cross_entropy.h"

#include "trainer/graph/apply.h"
#include "trainer/ops/softmax.h"
#include "trainer/tensor/parallel.h"

namespace lockstep {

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
  return apply(NegativeLogLikelihood{}, {log_softmax(logits), labels})[0];
}

}  // namespace lockstep
