#pragma once

#include <array>
#include <cmath>
#include "trainer/graph/op.h"
#include "trainer/kernels/math.h"

namespace lockstep {

/// logits -> the logarithms of their softmax, row by row
struct LogSoftmax {
  static constexpr OpInfo info{.name = "log_softmax", .saved_outputs = {0}, .keeps_f32 = true};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (output's gradient, output) -> the logits' gradient
struct LogSoftmaxGrad {
  static constexpr OpInfo info{.name = "log_softmax_grad"};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// x -> the column of each row's largest value, as I32. The earliest of tied columns wins.
struct ArgMax {
  static constexpr OpInfo info{.name = "argmax"};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor log_softmax(const Tensor& logits);
Tensor argmax(const Tensor& x);

/// What softmax needs to know of a whole row. The parts stay apart so that large logits lose no
/// precision.
struct SoftmaxNormalizer {
  float largest;
  /// Of the sum of exp(logit - largest).
  float log_sum;

  LOCKSTEP_HOST_DEVICE float log_probability(float logit) const {
    return (logit - largest) - log_sum;
  }
};

LOCKSTEP_HOST_DEVICE inline float log_softmax_grad(float grad, float output, float grad_sum) {
  return grad - math::exp(output) * grad_sum;
}

LOCKSTEP_HOST_DEVICE inline int32_t column_of_largest(const float* row, int64_t width) {
  int32_t best = 0;
  for (int32_t j = 1; j < width; ++j) best = math::beats(row[j], row[best]) ? j : best;
  return best;
}

/// (log-probabilities, labels) -> for each row, minus the log-probability of its label
///
/// A negative label marks a row to ignore, which gives 0. One past the last class gives NaN.
struct NegativeLogLikelihood {
  static constexpr OpInfo info{.name = "nll", .saved_inputs = {1}};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (losses' gradient, labels, log-probabilities) -> the log-probabilities' gradient
struct NegativeLogLikelihoodGrad {
  static constexpr OpInfo info{.name = "nll_grad", .spec_only_inputs = {2}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// The loss of each row, neither summed nor averaged: only the caller knows the global count.
Tensor cross_entropy(const Tensor& logits, const Tensor& labels);

/// `log_probability(label)` is called only for a label that is a class.
template <class LogProbability>
LOCKSTEP_HOST_DEVICE float label_loss(int32_t label, int64_t classes,
                                      const LogProbability& log_probability) {
  if (label < 0) return 0;
  return label < classes ? -log_probability(label) : NAN;
}

// Cross entropy straight from the logits, so that neither the log-probabilities nor their gradient
// ever exist. The logits and their gradient may be BF16.

/// (logits, labels) -> (losses, a SoftmaxNormalizer for each row)
struct SoftmaxCrossEntropy {
  static constexpr OpInfo info{.name = "softmax_cross_entropy",
                               .intermediates = {1},
                               .saved_inputs = {0, 1},
                               .bf16_inputs = {0}};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (losses' gradient, logits, labels, normalizers) -> the logits' gradient
struct SoftmaxCrossEntropyGrad {
  static constexpr OpInfo info{
      .name = "softmax_cross_entropy_grad", .reusable_inputs = {1}, .bf16_inputs = {1}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

inline SoftmaxNormalizer* normalizers_in(const Tensor& tensor) {
  return reinterpret_cast<SoftmaxNormalizer*>(tensor.data<float>());
}

/// The arithmetic of SoftmaxCrossEntropyGrad, for both devices.
template <class T>
class LogitGradient {
 public:
  explicit LogitGradient(const KernelArgs& k)
      : grad_(k.in[0].data<float>()),
        logits_(k.in[1].data<T>()),
        labels_(k.in[2].data<int32_t>()),
        normalizers_(normalizers_in(k.in[3])),
        out_(k.out[0].data<T>()),
        width_(k.out[0].width()) {}

  LOCKSTEP_HOST_DEVICE void write(int64_t row, int64_t from, int64_t to) const {
    const int32_t label = labels_[row];
    const float total = label >= 0 && label < width_ ? -grad_[row] : 0.0F;
    const SoftmaxNormalizer normalizer = normalizers_[row];
    const T* x = logits_ + row * width_;
    T* out = out_ + row * width_;
    LOCKSTEP_INDEPENDENT_ITERATIONS
    for (auto j = static_cast<int32_t>(from); j < static_cast<int32_t>(to); ++j) {
      out[j] = log_softmax_grad(j == label ? total : 0.0F, normalizer.log_probability(x[j]), total);
    }
  }

 private:
  const float* grad_;
  const T* logits_;
  const int32_t* labels_;
  const SoftmaxNormalizer* normalizers_;
  T* out_;
  int64_t width_;
};

// The losses of a model that gives one number for each target.

/// For kBinaryCrossEntropy the number is a logit and the target a probability. A negative target
/// marks a row to ignore, which gives 0.
enum class ScalarLossKind { kBinaryCrossEntropy, kSquaredError };

constexpr std::array<std::string_view, 2> names_of(ScalarLossKind /*unused*/) {
  return {"BINARY_CROSS_ENTROPY", "SQUARED_ERROR"};
}

/// (outputs [rows, n], targets [rows, n], or [rows] if n is 1) -> the loss of each target. Targets
/// have no gradient.
struct ScalarLoss {
  ScalarLossKind kind = ScalarLossKind::kBinaryCrossEntropy;

  static constexpr OpInfo info{.name = "scalar_loss", .saved_inputs = {0, 1}, .keeps_f32 = true};
  static constexpr auto attributes = std::tuple{AttributeField{"kind", &ScalarLoss::kind}};

  LOCKSTEP_HOST_DEVICE float operator()(float x, float target) const {
    if (kind == ScalarLossKind::kSquaredError) return (x - target) * (x - target);
    // This form neither overflows nor cancels, however large the logit.
    return target < 0 ? 0 : fmaxf(x, 0) - x * target + log1pf(math::exp(-fabsf(x)));
  }

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (losses' gradient, outputs, targets) -> the outputs' gradient
struct ScalarLossGrad {
  ScalarLossKind kind = ScalarLossKind::kBinaryCrossEntropy;

  static constexpr OpInfo info{.name = "scalar_loss_grad"};
  static constexpr auto attributes = std::tuple{AttributeField{"kind", &ScalarLossGrad::kind}};

  LOCKSTEP_HOST_DEVICE float operator()(float grad, float x, float target) const {
    if (kind == ScalarLossKind::kSquaredError) return grad * 2 * (x - target);
    return target < 0 ? 0 : grad * (math::sigmoid(x) - target);
  }

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

Tensor binary_cross_entropy(const Tensor& logits, const Tensor& targets);
Tensor squared_error(const Tensor& values, const Tensor& targets);

}  // namespace lockstep
