#pragma once

#include <array>

#include "trainer/graph/op.h"

namespace lockstep {

enum class PoolType { kAverage, kSum, kSqrt, kMax, kFirst, kLast };

constexpr std::array<std::string_view, 6> names_of(PoolType /*unused*/) {
  return {"AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST"};
}

/// x -> (out, max_index): one row for each sequence of the innermost level, which it removes.
///
/// An empty sequence gives `pad_value` and passes no gradient. `max_index` exists for MAX unless
/// `is_test` is set. It holds the row of x that won, or -1 for an empty sequence. The earliest of
/// tied rows wins, and a NaN beats every number.
struct SequencePool {
  bool is_test = false;
  PoolType pooltype = PoolType::kAverage;
  float pad_value = 0;

  static constexpr OpInfo info{.name = "sequence_pool", .intermediates = {1}};
  static constexpr auto attributes =
      std::tuple{AttributeField{"is_test", &SequencePool::is_test},
                 AttributeField{"pooltype", &SequencePool::pooltype},
                 AttributeField{"pad_value", &SequencePool::pad_value}};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// (out's gradient, x, max_index for MAX) -> x's gradient
struct SequencePoolGrad {
  PoolType pooltype = PoolType::kAverage;

  static constexpr OpInfo info{.name = "sequence_pool_grad", .spec_only_inputs = {1}};
  static constexpr auto attributes =
      std::tuple{AttributeField{"pooltype", &SequencePoolGrad::pooltype}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
};

/// `pooltype` is SUM, AVERAGE, SQRT, MAX, FIRST or LAST.
Tensor sequence_pool(const Tensor& x, bool is_test = false, std::string_view pooltype = "AVERAGE",
                     float pad_value = 0);

}  // namespace lockstep
