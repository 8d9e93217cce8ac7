#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

struct XXH3_state_s;

namespace lockstep {

/// XXH3, 64 bits. Checksums and token ids are stored, so this function can never change.
uint64_t hash(std::string_view bytes, uint64_t seed = 0);

/// Hashes `value` onto `seed`. The order of a chain of these matters.
uint64_t hash_combine(uint64_t seed, uint64_t value);

/// `hash` of bytes that arrive in parts.
class Hasher {
 public:
  Hasher();
  void add(std::string_view bytes);
  uint64_t digest() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace lockstep
