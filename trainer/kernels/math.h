#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>
#include "trainer/tensor/device.h"

// Functions that give the same bits on every CPU and GPU, and that vectorize, which libm's do not.
// Each is within a few units in the last place, and passes NaN on.

namespace lockstep::math {

template <class To, class From>
LOCKSTEP_HOST_DEVICE inline To reinterpret_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

/// Gives 0 below -87, where the result would soon be denormal, and infinity above 88.
LOCKSTEP_HOST_DEVICE inline float exp(float x) {
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds n to an integer and leaves it in the low bits.
  constexpr float kRounder = 12582912.0F;
  const float shifted = fmaf(x, 1.44269504F, kRounder);
  const float n = shifted - kRounder;
  const float r = fmaf(n, -1.42860677e-6F, fmaf(n, -0.693145752F, x));
  float series = 1.0F / 5040;
  series = fmaf(series, r, 1.0F / 720);
  series = fmaf(series, r, 1.0F / 120);
  series = fmaf(series, r, 1.0F / 24);
  series = fmaf(series, r, 1.0F / 6);
  series = fmaf(series, r, 0.5F);
  series = fmaf(series, r, 1.0F);
  series = fmaf(series, r, 1.0F);
  const auto power = reinterpret_bits<float>((reinterpret_bits<uint32_t>(shifted) + 127) << 23);
  const float result = x < -87.0F ? 0.0F : series * power;
  return x > 88.0F ? INFINITY : result;
}

LOCKSTEP_HOST_DEVICE inline float sigmoid(float x) { return 1.0F / (1.0F + exp(-x)); }

LOCKSTEP_HOST_DEVICE inline float tanh(float x) {
  // Near zero the closed form cancels, and the Taylor series takes over.
  const float square = x * x;
  float series = 62.0F / 2835;
  series = fmaf(series, square, -17.0F / 315);
  series = fmaf(series, square, 2.0F / 15);
  series = fmaf(series, square, -1.0F / 3);
  series = fmaf(series * square, x, x);
  const float closed = copysignf(1.0F - (2.0F / (exp(2.0F * fabsf(x)) + 1.0F)), x);
  return square < 0.0625F ? series : closed;
}

/// Whether `candidate` takes the place of `best` in a search for the maximum. The earliest of
/// equal values stays, and so does the first NaN.
LOCKSTEP_HOST_DEVICE inline bool beats(float candidate, float best) {
  return !(candidate <= best) && best == best;  // NOLINT(misc-redundant-expression)
}

}  // namespace lockstep::math

namespace lockstep {

/// To what the factors of a matrix product are rounded. Sums, results and weights are always F32.
enum class Precision {
  kF32,
  /// Ten bits of mantissa on a GPU's tensor cores. A CPU uses F32.
  kTf32,
  kBf16,
};

/// For products that this thread starts. kF32 outside any scope.
Precision matmul_precision();

/// Sets `matmul_precision` while it lives. A captured CUDA graph keeps the one it was captured
/// with.
class PrecisionScope {
 public:
  explicit PrecisionScope(Precision precision);
  PrecisionScope(const PrecisionScope&) = delete;
  PrecisionScope& operator=(const PrecisionScope&) = delete;
  ~PrecisionScope();

 private:
  Precision outer_;
};

/// The nearest number that `precision` can hold, or of two the even one. A NaN stays a NaN, also
/// when only the bits of that precision are kept.
LOCKSTEP_HOST_DEVICE inline float rounded_factor(float x, Precision precision) {
  const int dropped = precision == Precision::kBf16 ? 16 : 13;
  const uint32_t unit = uint32_t{1} << dropped;
  const auto bits = math::reinterpret_bits<uint32_t>(x);
  const bool is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  const uint32_t raised = is_nan ? bits | 0x00400000U : bits + unit / 2 - 1 + (bits >> dropped & 1);
  return precision == Precision::kF32 ? x : math::reinterpret_bits<float>(raised & ~(unit - 1));
}

enum class Activation { kNone, kRelu, kTanh, kSigmoid };

constexpr std::array<std::string_view, 4> names_of(Activation /*unused*/) {
  return {"NONE", "RELU", "TANH", "SIGMOID"};
}

LOCKSTEP_HOST_DEVICE inline float activated(Activation kind, float x) {
  switch (kind) {
    case Activation::kRelu: return x < 0 ? 0 : x;
    case Activation::kTanh: return math::tanh(x);
    case Activation::kSigmoid: return math::sigmoid(x);
    default: return x;
  }
}

/// The gradient of the input, from the gradient of the output `y`.
LOCKSTEP_HOST_DEVICE inline float activated_grad(Activation kind, float grad, float y) {
  switch (kind) {
    case Activation::kRelu: return y <= 0 ? 0 : grad;
    case Activation::kTanh: return grad * (1 - y * y);
    case Activation::kSigmoid: return grad * (y * (1 - y));
    default: return grad;
  }
}

/// Calls `body` with `kind` as a compile-time constant, which takes the switch out of a CPU loop.
template <class Body>
void with_constant(Activation kind, const Body& body) {
  switch (kind) {
    case Activation::kNone: return body(std::integral_constant<Activation, Activation::kNone>());
    case Activation::kRelu: return body(std::integral_constant<Activation, Activation::kRelu>());
    case Activation::kTanh: return body(std::integral_constant<Activation, Activation::kTanh>());
    default: return body(std::integral_constant<Activation, Activation::kSigmoid>());
  }
}

}  // namespace lockstep
