#pragma once

#include "base/lazy_average.h"
#include "trainer/ops/embedding.h"

namespace lockstep {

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

/// The arithmetic of CatchUpAverage, for both devices. `i` counts the rows to bring up to date.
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

  LOCKSTEP_HOST_DEVICE void blend(int64_t i, int64_t from, int64_t to) const {
    if (ids_ != nullptr && !is_row(ids_[i], rows_)) return;
    const int64_t row = ids_ != nullptr ? ids_[i] : i;
    const float share = share_left(decay_, debias_, steps_[row], *step_);
    for (int64_t j = row * width_ + from; j < row * width_ + to; ++j) {
      average_[j] = caught_up(average_[j], weight_[j], share);
    }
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
