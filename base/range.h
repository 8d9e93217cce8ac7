#pragma once

#include <cstdint>

namespace lockstep {

/// The indices `begin` to `end` - 1.
struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

/// Part `part` of `count` items, cut into `parts` contiguous parts that differ in size by at most
/// one. Some are empty if there are more parts than items.
inline Range share_of(int64_t count, int64_t part, int64_t parts) {
  return {count * part / parts, count * (part + 1) / parts};
}

}  // namespace lockstep
