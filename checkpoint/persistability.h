#pragma once

#include <string_view>

namespace lockstep::checkpoint {

inline constexpr std::string_view kNonPersistable = "__non_persistable";

/// The persistability rule: a tensor whose name *contains* the marker is never written, and never
/// expected on load. The marker need not come last, because a deep copy appends to every name.
constexpr bool is_persistable(std::string_view name) {
  return name.find(kNonPersistable) == std::string_view::npos;
}

}  // namespace lockstep::checkpoint
