#pragma once

#include <cstdint>
#include <string_view>

// How averaged weights are stored. The average after step t is
//
//   (w[t] + decay * w[t - 1] + ... + decay ^ (t - 1) * w[1]) / (1 + decay + ... + decay ^ (t - 1)).
//
// While a row's weights stand still that has a closed form, so the row waits, and stores the step
// up to which it has been averaged. The functions are constexpr so that GPU kernels can call them.

namespace lockstep {

/// For the weight with key K, the average is "ema.K" and its rows' steps are "ema.K.step".
inline constexpr std::string_view kAverageStepSuffix = ".step";

/// By plain multiplications, which round alike everywhere.
constexpr double whole_power(double base, int64_t exponent) {
  double power = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 != 0) power *= base;
    base *= base;
  }
  return power;
}

/// The share that the average after step `from` has in that after step `to`. Without `debias`, the
/// sums above go on for ever, with the initial weights for all steps before the first.
constexpr float share_left(double decay, bool debias, int64_t from, int64_t to) {
  const double share = whole_power(decay, to - from);
  if (!debias || from == to) return static_cast<float>(share);
  return static_cast<float>(share * (1 - whole_power(decay, from)) / (1 - whole_power(decay, to)));
}

constexpr float caught_up(float average, float weight, float share) {
  return weight + (average - weight) * share;
}

}  // namespace lockstep
