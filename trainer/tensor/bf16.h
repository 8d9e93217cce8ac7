#pragma once

#include <cstdint>
#include <cstring>

#include "trainer/tensor/device.h"

namespace lockstep {

template <class To, class From>
LOCKSTEP_HOST_DEVICE inline To reinterpret_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

/// The bits of the nearest float whose lowest `dropped` bits are zero, or of two the even one. A
/// NaN stays a NaN.
LOCKSTEP_HOST_DEVICE inline uint32_t rounded_bits(float x, int dropped) {
  const uint32_t unit = uint32_t{1} << dropped;
  const auto bits = reinterpret_bits<uint32_t>(x);
  const bool is_nan = (bits & 0x7FFFFFFFU) > 0x7F800000U;
  return (is_nan ? bits | 0x00400000U : bits + unit / 2 - 1 + (bits >> dropped & 1)) & ~(unit - 1);
}

/// A bfloat16: the upper half of a float. It is for storage alone, and converts both ways, so that
/// one kernel serves both types and computes in float.
struct Bf16 {
  uint16_t bits;

  Bf16() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  LOCKSTEP_HOST_DEVICE Bf16(float x) : bits(static_cast<uint16_t>(rounded_bits(x, 16) >> 16)) {}
  LOCKSTEP_HOST_DEVICE operator float() const {
    return reinterpret_bits<float>(uint32_t{bits} << 16);
  }
  // NOLINTEND(google-explicit-constructor)
};

}  // namespace lockstep
