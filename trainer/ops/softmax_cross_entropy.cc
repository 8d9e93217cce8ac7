#include "trainer/ops/softmax_cross_entropy.h"

#include "trainer/ops/cross_entropy.h"
#include "trainer/tensor/parallel.h"

namespace lockstep {

Specs SoftmaxCrossEntropy::infer(const Specs& in) const {
  return {NegativeLogLikelihood().infer(in)[0],
          in[0].with_rows_of({sizeof(SoftmaxNormalizer) / sizeof(float)})};
}

void SoftmaxCrossEntropy::cpu(const KernelArgs& k) const {
  const auto* x = k.in[0].data<float>();
  const auto* labels = k.in[1].data<int32_t>();
  auto* out = k.out[0].data<float>();
  SoftmaxNormalizer* normalizers = normalizers_in(k.out[1]);
  const int64_t width = k.in[0].width();
  cpu::normalize_rows(k.in[0], normalizers);
  cpu::for_each(k.out[0].rows(), 4, [=](int64_t row) {
    out[row] = label_loss(labels[row], width, [=](int32_t j) {
      return normalizers[row].log_probability(x[row * width + j]);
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
  const LogitGradient gradient(k);
  const int64_t width = k.out[0].width();
  cpu::for_each(k.out[0].rows(), 16 * width, [=](int64_t row) { gradient.write(row, 0, width); });
}

}  // namespace lockstep
