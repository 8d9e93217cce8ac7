#include "trainer/data/id_rows.h"

#include <algorithm>
#include <unordered_set>

namespace lockstep::data {

void IdCensus::add(uint64_t hash, int32_t row) {
  if (int32_t* known = ids_.find(hash)) {
    if (*known != row) *known = kSeveralRows;
  } else if (has_few()) {
    ids_.insert(hash, row);
  }
}

void IdCensus::merge(const IdCensus& other) {
  other.ids_.for_each([&](uint64_t hash, int32_t row) {
    add(hash, ids_.find(hash) == nullptr ? row : kSeveralRows);
  });
}

void IdCensus::move_collisions(int32_t buckets, checkpoint::DataSummary::Vocabulary& moved) const {
  if (!has_few() || std::cmp_greater(ids_.size(), buckets)) return;
  std::unordered_set<uint64_t> taken;
  std::vector<uint64_t> movable;
  ids_.for_each([&](uint64_t hash, int32_t row) {
    if (row == kSeveralRows) {
      movable.push_back(hash);
    } else {
      taken.insert(hash % buckets);
    }
  });
  std::ranges::sort(movable);
  for (const uint64_t hash : movable) {
    if (!taken.insert(hash % buckets).second) moved.add_moved_hash(hash);
  }
  for (int32_t row = 0; moved.moved_to_size() < moved.moved_hash_size(); ++row) {
    if (!taken.contains(row)) moved.add_moved_to(row);
  }
}

IdRows::IdRows(int32_t buckets, const checkpoint::DataSummary::Vocabulary& moved)
    : buckets_(buckets) {
  for (int i = 0; i < moved.moved_hash_size(); ++i) {
    if (moved_.find(moved.moved_hash(i)) == nullptr) {
      moved_.insert(moved.moved_hash(i), moved.moved_to(i));
    }
  }
}

}  // namespace lockstep::data
