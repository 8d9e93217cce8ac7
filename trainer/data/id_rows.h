#pragma once

#include <cstdint>

#include "checkpoint/manifest.pb.h"
#include "trainer/data/key_table.h"

// An id's row of the table is its hash modulo the table's height. Among only a thousand categories
// some would share one, and no model could tell those apart. So if a feature has few ids, all but
// one of those that collide are *moved* to rows that no other has.
namespace lockstep::data {

/// The hashes of a feature's ids in some training rows, for as long as they are few.
class IdCensus {
 public:
  static constexpr size_t kMostIds = 65'536;

  /// `row` tells the examples of this census apart, and is not negative.
  void add(uint64_t hash, int32_t row);
  /// Takes in that of other examples.
  void merge(const IdCensus& other);

  bool has_few() const { return ids_.size() <= kMostIds; }

  /// An id of a single example stays where it is, so that a model holds no hash of one.
  void move_collisions(int32_t buckets, checkpoint::DataSummary::Vocabulary& moved) const;

 private:
  static constexpr int32_t kSeveralRows = -1;

  /// For each hash, the one example that has it.
  KeyTable ids_;
};

/// Finds the row of an id. Any number of threads may use one.
class IdRows {
 public:
  IdRows(int32_t buckets, const checkpoint::DataSummary::Vocabulary& moved);

  int32_t operator()(uint64_t hash) const {
    const int32_t* row = moved_.size() == 0 ? nullptr : moved_.find(hash);
    return row != nullptr ? *row : static_cast<int32_t>(hash % buckets_);
  }

 private:
  int32_t buckets_;
  KeyTable moved_;
};

}  // namespace lockstep::data
