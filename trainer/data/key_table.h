#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace lockstep::data {

/// A number for each of many hashes. There is a lookup for every row or id of the data, where
/// std::unordered_map would take several times the time and the memory.
class KeyTable {
 public:
  size_t size() const { return size_; }

  /// Null if the key is not here. Valid until the next insertion.
  const int32_t* find(uint64_t key) const {
    const size_t slot = slot_of(key);
    return values_[slot] == kVacant ? nullptr : &values_[slot];
  }
  int32_t* find(uint64_t key) { return const_cast<int32_t*>(std::as_const(*this).find(key)); }

  /// The key must not be here, and `value` must not be INT32_MIN.
  void insert(uint64_t key, int32_t value) {
    if (2 * ++size_ > keys_.size()) grow();
    const size_t slot = slot_of(key);
    keys_[slot] = key;
    values_[slot] = value;
  }

  void for_each(const auto& visit) const {
    for (size_t slot = 0; slot < keys_.size(); ++slot) {
      if (values_[slot] != kVacant) visit(keys_[slot], values_[slot]);
    }
  }

 private:
  static constexpr int32_t kVacant = INT32_MIN;

  size_t slot_of(uint64_t key) const {
    const size_t mask = keys_.size() - 1;
    size_t slot = key & mask;
    while (values_[slot] != kVacant && keys_[slot] != key) slot = (slot + 1) & mask;
    return slot;
  }

  void grow() {
    KeyTable larger;
    larger.keys_.resize(2 * keys_.size());
    larger.values_.resize(2 * keys_.size(), kVacant);
    for_each([&](uint64_t key, int32_t value) { larger.insert(key, value); });
    keys_ = std::move(larger.keys_);
    values_ = std::move(larger.values_);
  }

  std::vector<uint64_t> keys_ = std::vector<uint64_t>(16);
  std::vector<int32_t> values_ = std::vector<int32_t>(16, kVacant);
  size_t size_ = 0;
};

}  // namespace lockstep::data
