#pragma once

// The arithmetic of one element, for CPU kernels, CUDA kernels and the kernels that NVRTC compiles.
// For those last it must do without the standard library.

#include <cmath>
#include <cstdint>

#include "trainer/tensor/bf16.h"

/// Functions that give the same bits on every CPU and GPU, and that vectorize, which libm's do not.
/// Each is within a few units in the last place, and passes NaN on.
namespace lockstep::math {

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

enum class Activation { kNone, kRelu, kTanh, kSigmoid };

LOCKSTEP_HOST_DEVICE inline float activated(Activation kind, float x) {
  switch (kind) {
    case Activation::kNone: break;
    case Activation::kRelu: return x < 0 ? 0 : x;
    case Activation::kTanh: return math::tanh(x);
    case Activation::kSigmoid: return math::sigmoid(x);
  }
  return x;
}

/// The gradient of the input, from the gradient of the output `y`.
LOCKSTEP_HOST_DEVICE inline float activated_grad(Activation kind, float grad, float y) {
  switch (kind) {
    case Activation::kNone: break;
    case Activation::kRelu: return y <= 0 ? 0 : grad;
    case Activation::kTanh: return grad * (1 - y * y);
    case Activation::kSigmoid: return grad * (y * (1 - y));
  }
  return grad;
}

template <Activation kKind>
struct KnownActivation {
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr operator Activation() const { return kKind; }
};

/// Calls `body` with `kind` as a compile-time constant, which takes the switch out of a CPU loop.
template <class Body>
void with_constant(Activation kind, const Body& body) {
  switch (kind) {
    case Activation::kNone: return body(KnownActivation<Activation::kNone>());
    case Activation::kRelu: return body(KnownActivation<Activation::kRelu>());
    case Activation::kTanh: return body(KnownActivation<Activation::kTanh>());
    case Activation::kSigmoid: return body(KnownActivation<Activation::kSigmoid>());
  }
}

}  // namespace lockstep
