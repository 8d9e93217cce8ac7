#pragma once

#include <cstdint>
#include <string_view>

#define XXH_INLINE_ALL
#include <xxhash.h>

// `hash` and `hash_combine` of base/hash.h, for what is done for each example. Where the
// compiler sees the length, they take a fraction of the time of a call into the library.

namespace lockstep::data {

[[gnu::flatten]] inline uint64_t inline_hash(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

[[gnu::flatten]] inline uint64_t inline_hash_combine(uint64_t seed, uint64_t value) {
  const uint64_t pair[] = {seed, value};
  return XXH3_64bits(&pair, sizeof(pair));
}

}  // namespace lockstep::data
