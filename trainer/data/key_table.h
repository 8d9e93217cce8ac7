#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

// Hashing for what is done once for each example: inline hash functions, and a table keyed by them.

namespace lockstep::data {

/// `hash` and `hash_combine` of base/hash.h. Where the compiler sees the length, they take a
/// fraction of the time of a call into the library.
[[gnu::flatten]] inline uint64_t inline_hash(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

[[gnu::flatten]] inline uint64_t inline_hash_combine(uint64_t seed, uint64_t value) {
  const uint64_t pair[] = {seed, value};
  return XXH3_64bits(&pair, sizeof(pair));
}

/// A number for each of many hashes. There is a lookup for every row or id of the data, where
/// std::unordered_map would take several times the time and the memory.
class KeyTable {
 public:
  size_t size() const { return size_; }

  /// Null if the key is not here. Valid until the next insertion.
  const int32_t* find(uint64_t key) const {
    const Slot& slot = slots_[index_of(key)];
    return slot.is_taken ? &slot.value : nullptr;
  }
  int32_t* find(uint64_t key) { return const_cast<int32_t*>(std::as_const(*this).find(key)); }

  /// Lets the cache misses of several lookups overlap.
  void prefetch(uint64_t key) const { __builtin_prefetch(&slots_[key & (slots_.size() - 1)]); }

  /// The key must not be here.
  void insert(uint64_t key, int32_t value) {
    if (2 * ++size_ > slots_.size()) {
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (slot.is_taken) slots_[index_of(slot.key)] = slot;
      }
    }
    slots_[index_of(key)] = {key, value, true};
  }

  void for_each(const auto& visit) const {
    for (const Slot& slot : slots_) {
      if (slot.is_taken) visit(slot.key, slot.value);
    }
  }

 private:
  struct Slot {
    uint64_t key = 0;
    int32_t value = 0;
    bool is_taken = false;
  };

  size_t index_of(uint64_t key) const {
    const size_t mask = slots_.size() - 1;
    size_t index = key & mask;
    while (slots_[index].is_taken && slots_[index].key != key) index = (index + 1) & mask;
    return index;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  size_t size_ = 0;
};

}  // namespace lockstep::data
