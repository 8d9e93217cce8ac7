#pragma once

#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

// Raw bytes travel as std::string and std::string_view, as they do in protobuf.

namespace lockstep {

template <class T>
  requires std::is_trivially_copyable_v<T>
std::string_view bytes_of(const T* values, size_t count) {
  return {reinterpret_cast<const char*>(values), count * sizeof(T)};
}

template <class T>
std::string_view bytes_of(const std::vector<T>& values) {
  return bytes_of(values.data(), values.size());
}

/// The `index`th T in `bytes`, which need not be aligned.
template <class T>
  requires std::is_trivially_copyable_v<T>
T load(std::string_view bytes, size_t index = 0) {
  T value;
  std::memcpy(&value, bytes.data() + (index * sizeof(T)), sizeof(T));
  return value;
}

template <class T>
  requires std::is_trivially_copyable_v<T>
std::vector<T> load_all(std::string_view bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
  return values;
}

}  // namespace lockstep
