#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "trainer/tensor/device.h"

namespace lockstep {

/// A sum of up to 2^32 terms, none negative, whose bits depend on neither their order nor their
/// grouping. So ranks that each hold some of the terms get what one rank would.
///
/// A term is cut into digits of 32 bits, at places that are the same for all terms, and digits are
/// added as integers, with no carries. Only the three places from the largest term's downwards are
/// kept, which is at least the precision of a double. `OrderFreeSum{}` is zero.
struct OrderFreeSum {
  /// The highest place.
  int64_t top;
  uint64_t high;
  uint64_t middle;
  uint64_t low;

  static constexpr int64_t kWords = 4;
  static constexpr int64_t kNotFinite = 1000;

  LOCKSTEP_HOST_DEVICE static OrderFreeSum of(double term) {
    constexpr uint64_t kLeadingOne = uint64_t{1} << 52;
    uint64_t bits = 0;
    memcpy(&bits, &term, sizeof(bits));
    const auto exponent = static_cast<int64_t>((bits >> 52) & 0x7FF);
    if (exponent == 0) return {};
    if (exponent == 0x7FF) return {kNotFinite, 0, 0, 0};
    const uint64_t mantissa = (bits & (kLeadingOne - 1)) | kLeadingOne;
    const int64_t shift = exponent % 32;
    const uint64_t lower = mantissa << shift;
    return {exponent / 32, (mantissa >> 1) >> (63 - shift), lower >> 32, lower & UINT32_MAX};
  }

  LOCKSTEP_HOST_DEVICE OrderFreeSum operator+(OrderFreeSum other) const {
    const OrderFreeSum large = top >= other.top ? *this : other;
    OrderFreeSum small = top >= other.top ? other : *this;
    const int64_t gap = large.top - small.top;
    for (int64_t i = 0; i < 3; ++i) {
      if (i < gap) small = {small.top + 1, 0, small.high, small.middle};
    }
    return {large.top, large.high + small.high, large.middle + small.middle, large.low + small.low};
  }

  /// NaN if a term was not finite.
  LOCKSTEP_HOST_DEVICE double value() const {
    if (top == kNotFinite) return NAN;
    const double digits = static_cast<double>(high) * 0x1p64 +
                          static_cast<double>(middle) * 0x1p32 + static_cast<double>(low);
    return ldexp(digits, static_cast<int>(32 * top - 1075));
  }
};

}  // namespace lockstep
