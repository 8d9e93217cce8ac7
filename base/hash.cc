#include "base/hash.h"

#include <xxhash.h>

#include <new>

namespace lockstep {

uint64_t hash(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t hash_combine(uint64_t seed, uint64_t value) {
  // Both go in as data: XXH3 mixes a short input with its seed too weakly for small counters.
  const uint64_t pair[] = {seed, value};
  return XXH3_64bits(&pair, sizeof(pair));
}

Hasher::Hasher() : state_(XXH3_createState(), [](XXH3_state_t* state) { XXH3_freeState(state); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

void Hasher::add(std::string_view bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

uint64_t Hasher::digest() const { return XXH3_64bits_digest(state_.get()); }

}  // namespace lockstep
