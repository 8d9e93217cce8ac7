#pragma once

#include "trainer/ops/softmax.h"

// Cross entropy straight from the logits, so that neither the log-probabilities nor their gradient
// ever exist.

namespace lockstep {

/// (logits, labels) -> (losses, a SoftmaxNormalizer for each row)
struct SoftmaxCrossEntropy {
  static constexpr OpInfo info{.name = "softmax_cross_entropy", .intermediates = {1}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (losses' gradient, logits, labels, normalizers) -> the logits' gradient
struct SoftmaxCrossEntropyGrad {
  static constexpr OpInfo info{.name = "softmax_cross_entropy_grad"};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

inline SoftmaxNormalizer* normalizers_in(const Tensor& tensor) {
  return reinterpret_cast<SoftmaxNormalizer*>(tensor.data<float>());
}

/// The arithmetic of SoftmaxCrossEntropyGrad, for both devices.
class LogitGradient {
 public:
  explicit LogitGradient(const KernelArgs& k)
      : grad_(k.in[0].data<float>()),
        logits_(k.in[1].data<float>()),
        labels_(k.in[2].data<int32_t>()),
        normalizers_(normalizers_in(k.in[3])),
        out_(k.out[0].data<float>()),
        width_(k.out[0].width()) {}

  LOCKSTEP_HOST_DEVICE void write(int64_t row, int64_t from, int64_t to) const {
    const int32_t label = labels_[row];
    const float total = label >= 0 && label < width_ ? -grad_[row] : 0.0F;
    const SoftmaxNormalizer normalizer = normalizers_[row];
    const float* x = logits_ + row * width_;
    float* out = out_ + row * width_;
    for (auto j = static_cast<int32_t>(from); j < static_cast<int32_t>(to); ++j) {
      out[j] = log_softmax_grad(j == label ? total : 0.0F, normalizer.log_probability(x[j]), total);
    }
  }

 private:
  const float* grad_;
  const float* logits_;
  const int32_t* labels_;
  const SoftmaxNormalizer* normalizers_;
  float* out_;
  int64_t width_;
};

}  // namespace lockstep
