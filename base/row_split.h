#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/range.h"

namespace lockstep {

/// The rows of a table that one rank holds.
///
/// Row `id` is in *shard* `id % shards`, so the hot rows at a vocabulary's start spread over all.
/// A rank owns a run of shards, and keeps them one after another as its *local* rows. The number of
/// shards does not depend on that of the ranks, so a stored shard suits any owner.
struct RowSplit {
  static constexpr int64_t kFewestShards = 16;
  /// A reader of the whole table has a file open for each.
  static constexpr int64_t kMostShards = 512;

  /// Of the whole table.
  int64_t rows = 0;
  /// A power of two.
  int64_t shards = 1;
  Range owned;

  /// For a model whose tables take so many bytes together.
  static int64_t shards_for(uint64_t bytes) {
    constexpr uint64_t kShardBytes = 2 << 20;
    return std::clamp(static_cast<int64_t>(std::bit_ceil(bytes / kShardBytes)), kFewestShards,
                      kMostShards);
  }

  RowSplit of_rank(int rank, int ranks) const {
    return {rows, shards, share_of(shards, rank, ranks)};
  }

  // A row's *place* is its number once all shards are laid end to end.

  int64_t first_place(int64_t shard) const {
    return shard * (rows >> bits()) + std::min(shard, rows & (shards - 1));
  }
  int64_t place_of(int64_t id) const { return first_place(id & (shards - 1)) + (id >> bits()); }
  /// Those of the local rows.
  Range places() const { return {first_place(owned.begin), first_place(owned.end)}; }

  int64_t local_rows() const { return places().size(); }
  Range local_rows_of(int64_t shard) const {
    return {first_place(shard) - places().begin, first_place(shard + 1) - places().begin};
  }

  /// For each owned shard that has some of `ids`, calls `visit(their local rows, the first id)`.
  /// The other ids follow at steps of `shards`.
  template <class Visit>
  void for_each_run(Range ids, const Visit& visit) const {
    for (int64_t shard = owned.begin; shard < owned.end; ++shard) {
      const auto rows_before = [&](int64_t id) { return (id + shards - 1 - shard) >> bits(); };
      const int64_t first = local_rows_of(shard).begin;
      const Range run{first + rows_before(ids.begin), first + rows_before(ids.end)};
      if (run.size() > 0) visit(run, shard + rows_before(ids.begin) * shards);
    }
  }

 private:
  int bits() const { return std::countr_zero(static_cast<uint64_t>(shards)); }
};

/// Copies `count` rows, which lie at steps of so many rows on each side.
inline void copy_spaced_rows(char* to, int64_t to_step, const char* from, int64_t from_step,
                             int64_t count, size_t row_bytes) {
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(to + i * to_step * row_bytes, from + i * from_step * row_bytes, row_bytes);
}

}  // namespace lockstep
