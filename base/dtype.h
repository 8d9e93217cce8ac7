#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace lockstep {

struct Bf16;

enum class DType { kF32, kI32, kI64, kBf16 };

struct DTypeInfo {
  /// As safetensors spells it.
  std::string_view name;
  size_t bytes;
  bool is_float;
};

/// In the order of DType.
inline constexpr std::array<DTypeInfo, 4> kDTypes = {
    {{"F32", 4, true}, {"I32", 4, false}, {"I64", 8, false}, {"BF16", 2, true}}};

constexpr const DTypeInfo& info_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)); }
constexpr std::string_view to_string(DType dtype) { return info_of(dtype).name; }
constexpr size_t size_of(DType dtype) { return info_of(dtype).bytes; }
constexpr bool is_float(DType dtype) { return info_of(dtype).is_float; }

constexpr std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes.at(i).name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

template <class T>
consteval DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) {
    return DType::kF32;
  } else if constexpr (std::is_same_v<T, Bf16>) {
    return DType::kBf16;
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return DType::kI32;
  } else {
    static_assert(std::is_same_v<T, int64_t>, "no DType has this element type");
    return DType::kI64;
  }
}

}  // namespace lockstep
