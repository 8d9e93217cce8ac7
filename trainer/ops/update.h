#pragma once

#include <cmath>
#include <span>
#include "checkpoint/lazy_average.h"
#include "trainer/graph/op.h"
#include "trainer/ops/clip.h"
#include "trainer/ops/embedding.h"

namespace lockstep {

// Optimizer steps. Each op takes
//
//   (weight, its BF16 copy, moments..., step values, clip factor, gradient
//    [, ids[, sources[, lane starts]]][, group factors])
//
// and changes the weight, the copy and the moments in place. A weight that has no copy stands in
// that place itself. Nothing changes if the clip factor is NaN.
//
// With ids the gradient is sparse, and only those rows change. Without sources the ids are
// distinct. With them, which is for the CPU alone, each row is summed as `sum_by_id` would and
// applied at once. Nothing else sees those sums, so the op then has an output: their SumOfSquares
// by rows, or 0 if the step values do not ask for the norm.

/// What a parameter group multiplies the learning rate and the weight decay by. Their F32 tensor
/// has one row for the whole weight, or, with a dense gradient, one for each block of its elements.
struct GroupFactors {
  static constexpr int kBlockBits = 7;
  static constexpr int64_t kBlock = int64_t{1} << kBlockBits;

  float learning_rate = 1;
  float weight_decay = 1;

  static Spec spec(int64_t rows, Device device) { return Spec::dense({rows, 2}, device); }
  bool operator==(const GroupFactors&) const = default;
};

/// What changes from step to step. It is an F32 tensor, so that no graph holds it as a constant.
struct StepValues {
  float learning_rate = 0;
  /// 1 - beta1^step and sqrt(1 - beta2^step), for Adam.
  float first_correction = 1;
  float second_correction = 1;
  bool asks_for_norm = false;

  static Spec spec(Device device) { return Spec::dense({4}, device); }
  std::vector<float> to_vector() const {
    return {learning_rate, first_correction, second_correction, asks_for_norm ? 1.0F : 0.0F};
  }
};

/// The element of a weight, and of each of its moments, that a rule updates.
struct UpdatedElement {
  float* weight;
  float* first;
  float* second;
};

/// Has one moment, the velocity, unless `momentum` is 0.
struct SgdUpdate {
  float momentum = 0;
  float weight_decay = 0;

  static constexpr OpInfo info{.name = "sgd_update", .overwritten_inputs = {0, 1, 2}};
  static constexpr auto attributes =
      std::tuple{AttributeField{"momentum", &SgdUpdate::momentum},
                 AttributeField{"weight_decay", &SgdUpdate::weight_decay}};

  int moments() const { return momentum != 0 ? 1 : 0; }
  LOCKSTEP_HOST_DEVICE void scale_decay(float factor) { weight_decay *= factor; }

  LOCKSTEP_HOST_DEVICE void operator()(UpdatedElement x, float grad, StepValues step) const {
    grad += weight_decay * *x.weight;
    if (momentum != 0) grad = *x.first = momentum * *x.first + grad;
    *x.weight -= step.learning_rate * grad;
  }

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// Has one moment, the sum of the squared gradients.
struct AdagradUpdate {
  float epsilon = 1e-10F;
  float weight_decay = 0;

  static constexpr OpInfo info{.name = "adagrad_update", .overwritten_inputs = {0, 1, 2}};
  static constexpr auto attributes =
      std::tuple{AttributeField{"epsilon", &AdagradUpdate::epsilon},
                 AttributeField{"weight_decay", &AdagradUpdate::weight_decay}};

  int moments() const { return 1; }
  LOCKSTEP_HOST_DEVICE void scale_decay(float factor) { weight_decay *= factor; }

  LOCKSTEP_HOST_DEVICE void operator()(UpdatedElement x, float grad, StepValues step) const {
    grad += weight_decay * *x.weight;
    const float sum = *x.first += grad * grad;
    *x.weight -= step.learning_rate * (grad / (sqrtf(sum) + epsilon));
  }

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// Adam, and with `decoupled_decay` AdamW.
struct AdamUpdate {
  double beta1 = 0.9;
  double beta2 = 0.999;
  float epsilon = 1e-8F;
  float weight_decay = 0;
  float decoupled_decay = 0;

  static constexpr OpInfo info{.name = "adam_update", .overwritten_inputs = {0, 1, 2, 3}};
  static constexpr auto attributes = std::tuple{
      AttributeField{"beta1", &AdamUpdate::beta1}, AttributeField{"beta2", &AdamUpdate::beta2},
      AttributeField{"epsilon", &AdamUpdate::epsilon},
      AttributeField{"weight_decay", &AdamUpdate::weight_decay},
      AttributeField{"decoupled_decay", &AdamUpdate::decoupled_decay}};

  int moments() const { return 2; }
  LOCKSTEP_HOST_DEVICE void scale_decay(float factor) {
    weight_decay *= factor;
    decoupled_decay *= factor;
  }

  LOCKSTEP_HOST_DEVICE void operator()(UpdatedElement x, float grad, StepValues step) const {
    const float weight = *x.weight;
    grad += weight_decay * weight;
    const float first = *x.first += (grad - *x.first) * static_cast<float>(1 - beta1);
    const float second = *x.second += (grad * grad - *x.second) * static_cast<float>(1 - beta2);
    const float spread = sqrtf(second) * (1 / step.second_correction) + epsilon;
    *x.weight = weight * (1 - step.learning_rate * decoupled_decay) -
                step.learning_rate / step.first_correction * (first / spread);
  }

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// Applies any update rule to those inputs, on either device.
template <class Rule>
class UpdateKernel {
 public:
  UpdateKernel(const Rule& rule, const Tensors& in)
      : rule_(rule),
        weight_(in[0].data<float>()),
        copy_(in[1].dtype() == DType::kBf16 ? in[1].data<Bf16>() : nullptr),
        // A rule never touches a moment that it does not have.
        first_(rule.moments() > 0 ? in[2].data<float>() : weight_),
        second_(rule.moments() > 1 ? in[3].data<float>() : weight_),
        step_(in[rule.moments() + 2].template data<float>()),
        clip_factor_(in[rule.moments() + 3].template data<float>()),
        factors_(has_factors(rule, in) ? in.back().data<float>() : nullptr),
        has_blocks_(has_factors(rule, in) && in.back().rows() > 1),
        rows_(in[0].rows()),
        width_(in[0].width()) {}

  /// The gradient, and those of its ids, sources and lane starts that it has.
  static std::span<const Tensor> gradient(const Rule& rule, const Tensors& in) {
    const std::span<const Tensor> all(in.data(), in.size() - (has_factors(rule, in) ? 1 : 0));
    return all.subspan(rule.moments() + 4);
  }

  /// On the CPU.
  bool is_asked_for_norm() const { return step_[3] != 0; }
  /// On the CPU: the first element after `first` that has other factors, or else `end`.
  int64_t end_of_group(int64_t first, int64_t end) const {
    if (!has_blocks_) return end;
    int64_t next = (first / GroupFactors::kBlock + 1) * GroupFactors::kBlock;
    while (next < end && factors_at(next) == factors_at(first)) next += GroupFactors::kBlock;
    return next < end ? next : end;
  }

  LOCKSTEP_HOST_DEVICE bool has_row(int32_t id) const { return is_row(id, rows_); }

  /// Updates `count` elements of the weight from `first` on, whose gradients begin at `grad`. All
  /// must have the same group factors.
  LOCKSTEP_HOST_DEVICE void update(int64_t first, int64_t count, const float* grad) const {
    const float scale = *clip_factor_;
    if (!(scale >= 0)) return;
    Rule rule = rule_;
    StepValues step{step_[0], step_[1], step_[2]};
    if (factors_ != nullptr) {
      const GroupFactors factors = factors_at(first);
      step.learning_rate *= factors.learning_rate;
      rule.scale_decay(factors.weight_decay);
    }
    const UpdatedElement x{weight_ + first, first_ + first, second_ + first};
    LOCKSTEP_INDEPENDENT_ITERATIONS
    for (int64_t j = 0; j < count; ++j)
      rule({x.weight + j, x.first + j, x.second + j}, grad[j] * scale, step);
    if (copy_ == nullptr) return;
    Bf16* copy = copy_ + first;
    for (int64_t j = 0; j < count; ++j) copy[j] = x.weight[j];
  }

  /// On the CPU: asks for the lines that an update of this row will need. GCC takes a function that
  /// only prefetches for one without effect, and drops calls to it.
  [[gnu::always_inline]] void prefetch(int32_t id) const {
    if (!has_row(id)) return;
    for (int64_t at = id * width_; at < (id + 1) * width_; at += 64 / sizeof(float)) {
      __builtin_prefetch(weight_ + at, 1);
      if (rule_.moments() > 0) __builtin_prefetch(first_ + at, 1);
      if (rule_.moments() > 1) __builtin_prefetch(second_ + at, 1);
    }
  }

 private:
  static bool has_factors(const Rule& rule, const Tensors& in) {
    return std::ssize(in) > rule.moments() + 5 && in.back().dtype() == DType::kF32;
  }
  LOCKSTEP_HOST_DEVICE GroupFactors factors_at(int64_t element) const {
    const float* row = factors_ + (has_blocks_ ? 2 * (element >> GroupFactors::kBlockBits) : 0);
    return {row[0], row[1]};
  }

  Rule rule_;
  float* weight_;
  Bf16* copy_;
  float* first_;
  float* second_;
  const float* step_;
  const float* clip_factor_;
  const float* factors_;
  bool has_blocks_;
  int64_t rows_;
  int64_t width_;
};

/// (average, its rows' steps, weight, step[, ids]) -> nothing
///
/// Brings all rows of a lazy average, or those with the distinct `ids`, up to `step`, an I64
/// scalar. Their weights must not have changed since their own steps.
struct CatchUpAverage {
  double decay = 0;
  bool debias = true;

  static constexpr OpInfo info{.name = "catch_up_average", .overwritten_inputs = {0, 1}};
  static constexpr auto attributes = std::tuple{AttributeField{"decay", &CatchUpAverage::decay},
                                                AttributeField{"debias", &CatchUpAverage::debias}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (average, its rows' steps, weight, step, ids) -> those rows, as CatchUpAverage would leave them
struct AveragedRows {
  double decay = 0;
  bool debias = true;

  static constexpr OpInfo info{.name = "averaged_rows"};
  static constexpr auto attributes = std::tuple{AttributeField{"decay", &AveragedRows::decay},
                                                AttributeField{"debias", &AveragedRows::debias}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// The arithmetic of those two, for both devices. `i` counts the rows to bring up to date.
class AverageRows {
 public:
  AverageRows(const CatchUpAverage& op, const Tensors& in)
      : decay_(op.decay),
        debias_(op.debias),
        average_(in[0].data<float>()),
        steps_(in[1].data<int64_t>()),
        weight_(in[2].data<float>()),
        step_(in[3].data<int64_t>()),
        ids_(in.size() > 4 ? in[4].data<int32_t>() : nullptr),
        rows_(in[0].rows()),
        width_(in[0].width()) {}

  /// The tensor that has one row for each `i`.
  static const Tensor& counted_by(const Tensors& in) { return in.size() > 4 ? in[4] : in[0]; }

  /// Writes some columns of row `i` of `out`, or without that, of the average itself.
  LOCKSTEP_HOST_DEVICE void blend(int64_t i, int64_t from, int64_t to, float* out = nullptr) const {
    if (ids_ != nullptr && !is_row(ids_[i], rows_)) return;
    const int64_t row = ids_ != nullptr ? ids_[i] : i;
    const float share = share_left(decay_, debias_, steps_[row], *step_);
    float* target = out != nullptr ? out + i * width_ : average_ + row * width_;
    for (int64_t j = from; j < to; ++j)
      target[j] = caught_up(average_[row * width_ + j], weight_[row * width_ + j], share);
  }

  /// After all of the row's columns are blended.
  LOCKSTEP_HOST_DEVICE void stamp(int64_t i) const {
    if (ids_ == nullptr || is_row(ids_[i], rows_)) steps_[ids_ != nullptr ? ids_[i] : i] = *step_;
  }

 private:
  double decay_;
  bool debias_;
  float* average_;
  int64_t* steps_;
  const float* weight_;
  const int64_t* step_;
  const int32_t* ids_;
  int64_t rows_;
  int64_t width_;
};

}  // namespace lockstep
