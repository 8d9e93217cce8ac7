#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace lockstep {

enum class DType { kF32, kI32, kI64 };

/// In the order of DType, spelled as safetensors does.
inline constexpr std::array<std::string_view, 3> kDTypeNames = {"F32", "I32", "I64"};

constexpr std::string_view to_string(DType dtype) {
  return kDTypeNames.at(static_cast<size_t>(dtype));
}

constexpr std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kDTypeNames.size(); ++i) {
    if (kDTypeNames.at(i) == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

constexpr size_t size_of(DType dtype) { return dtype == DType::kI64 ? 8 : 4; }

template <class T>
consteval DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) {
    return DType::kF32;
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return DType::kI32;
  } else {
    static_assert(std::is_same_v<T, int64_t>, "no DType has this element type");
    return DType::kI64;
  }
}

}  // namespace lockstep
