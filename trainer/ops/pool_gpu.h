#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include "trainer/kernels/pack.h"
#include "trainer/kernels/segment_reduce.h"
#include "trainer/kernels/sort.h"
#include "trainer/ops/embedding.h"
#include "trainer/ops/pool.h"
#include "trainer/tensor/gpu_runtime.h"

// Pooling on the GPU, where work is dealt out by rows, so that one long sequence holds up nothing.
// A source of Rows has `load<N>(row, pack)`, and `data`, the matrix behind it.

namespace lockstep::gpu {

struct MatrixRows {
  const float* data;
  int64_t width;

  template <int N>
  LOCKSTEP_HOST_DEVICE Pack<float, N> load(int64_t row, int64_t pack) const {
    return Pack<float, N>::load(data + row * width + pack * N);
  }
};

/// The rows of Embedding's output, which need not exist.
struct LookedUpRows : MatrixRows {
  int64_t table_rows;
  const int32_t* ids;
  BadId* bad_id;

  LookedUpRows(const Tensor& table, const Tensor& id_list, BadId* report)
      : MatrixRows{table.data<float>(), table.width()},
        table_rows(table.spec().rows.capacity()),
        ids(id_list.data<int32_t>()),
        bad_id(report) {}

  template <int N>
  LOCKSTEP_HOST_DEVICE Pack<float, N> load(int64_t row, int64_t pack) const {
    // A branch would keep a batch of loads from going out together. Even an empty table has memory
    // for one pack.
    const bool exists = is_row(ids[row], table_rows);
    Pack<float, N> found = MatrixRows::load<N>(exists ? ids[row] : 0, exists ? pack : 0);
    for (float& value : found.values) value = exists ? value : NAN;
    if (!exists) *bad_id = {ids[row], static_cast<int32_t>(table_rows)};
    return found;
  }
};

/// What all kinds of pooling share.
template <int N, class Rows>
struct PoolOutput {
  PoolForward pool;
  Rows rows;

  LOCKSTEP_HOST_DEVICE int64_t offset_of(int64_t sequence, int64_t pack) const {
    return sequence * pool.width + pack * N;
  }
  LOCKSTEP_HOST_DEVICE void finish_empty(int64_t sequence, int64_t pack) const {
    const int64_t at = offset_of(sequence, pack);
    Pack<float, N>::all(pool.pad_value).store(pool.out + at);
    if (pool.max_index != nullptr) Pack<int32_t, N>::all(-1).store(pool.max_index + at);
  }
};

/// The Reduction for SUM, AVERAGE and SQRT.
template <int N, class Rows>
struct PoolSum : PoolOutput<N, Rows> {
  using Partial = Pack<float, N>;

  LOCKSTEP_HOST_DEVICE Partial load(int64_t row, int64_t pack) const {
    return this->rows.template load<N>(row, pack);
  }
  LOCKSTEP_HOST_DEVICE static Partial combine(Partial earlier, Partial later) {
    return earlier + later;
  }
  LOCKSTEP_HOST_DEVICE void finish(int64_t sequence, int32_t length, int64_t pack,
                                   Partial sum) const {
    const float divisor = pool_divisor(this->pool.type, length);
    for (float& value : sum.values) value /= divisor;
    sum.store(this->pool.out + this->offset_of(sequence, pack));
  }
};

/// The Reduction for MAX.
template <int N, class Rows>
struct PoolMax : PoolOutput<N, Rows> {
  struct Partial {
    Pack<float, N> best;
    Pack<int32_t, N> winner;
  };

  LOCKSTEP_HOST_DEVICE Partial load(int64_t row, int64_t pack) const {
    return {this->rows.template load<N>(row, pack),
            Pack<int32_t, N>::all(static_cast<int32_t>(row))};
  }
  LOCKSTEP_HOST_DEVICE static Partial combine(Partial earlier, Partial later) {
    for (int i = 0; i < N; ++i) {
      const bool beaten = math::beats(later.best[i], earlier.best[i]);
      earlier.best[i] = beaten ? later.best[i] : earlier.best[i];
      earlier.winner[i] = beaten ? later.winner[i] : earlier.winner[i];
    }
    return earlier;
  }
  LOCKSTEP_HOST_DEVICE void finish(int64_t sequence, int32_t /*length*/, int64_t pack,
                                   Partial result) const {
    const int64_t at = this->offset_of(sequence, pack);
    result.best.store(this->pool.out + at);
    if (this->pool.max_index != nullptr) result.winner.store(this->pool.max_index + at);
  }
};

/// One thread of FIRST or LAST.
template <int N, class Rows>
struct PoolOneRow : PoolOutput<N, Rows> {
  LOCKSTEP_HOST_DEVICE void operator()(int64_t sequence, int64_t pack) const {
    const int32_t begin = this->pool.starts[sequence];
    const int32_t end = this->pool.starts[sequence + 1];
    if (begin == end) return this->finish_empty(sequence, pack);
    this->rows.template load<N>(this->pool.type == PoolType::kFirst ? begin : end - 1, pack)
        .store(this->pool.out + this->offset_of(sequence, pack));
  }
};

/// Pools `rows`, which `level` cuts into sequences.
template <class Backend, class Rows>
void pool_rows(const Backend& backend, const PoolForward& pool, const Offsets& level,
               const Rows& rows) {
  const OffsetsView offsets = level.for_kernel();
  const int64_t capacity = level.items().capacity();
  with_pack_size(pool.width, {rows.data, pool.out, pool.max_index}, [&](auto size) {
    constexpr int kN = decltype(size)::value;
    const PoolOutput<kN, Rows> output{pool, rows};
    const int64_t packs = pool.width / kN;
    if (pool.type == PoolType::kFirst || pool.type == PoolType::kLast) {
      backend.for_each(offsets.sequences, packs, PoolOneRow<kN, Rows>{output});
    } else if (pool.type == PoolType::kMax) {
      reduce_segments(backend, offsets, capacity, packs, PoolMax<kN, Rows>{output});
    } else {
      reduce_segments(backend, offsets, capacity, packs, PoolSum<kN, Rows>{output});
    }
  });
}

// The backward of pooling on the GPU: a sequence's gradient is spread over its rows.

/// How one sequence's gradient is spread, as far as that is the same in all columns.
struct alignas(16) SpreadRule {
  static constexpr int32_t kEveryRow = -2;

  int32_t sequence;
  /// The row that gets it, or kEveryRow. For MAX, max_index decides instead.
  int32_t receiver;
  float share;

  /// The sequence must not be empty.
  LOCKSTEP_HOST_DEVICE static SpreadRule of(const PoolBackward& pool, int64_t sequence) {
    const int32_t begin = pool.offsets.starts[sequence];
    const int32_t end = pool.offsets.starts[sequence + 1];
    int32_t receiver = kEveryRow;
    if (pool.type == PoolType::kFirst) receiver = begin;
    if (pool.type == PoolType::kLast) receiver = end - 1;
    return {static_cast<int32_t>(sequence), receiver, 1.0F / pool_divisor(pool.type, end - begin)};
  }
};

/// One pack of columns of a sequence's gradient, ready for any of its rows.
template <int N>
class SpreadGradient {
 public:
  LOCKSTEP_HOST_DEVICE SpreadGradient(const PoolBackward& pool, SpreadRule rule, int64_t pack) {
    const int64_t at = rule.sequence * pool.width + pack * N;
    values_ = Pack<float, N>::load(pool.grad + at);
    receivers_ = pool.type == PoolType::kMax ? Pack<int32_t, N>::load(pool.max_index + at)
                                             : Pack<int32_t, N>::all(rule.receiver);
    for (float& value : values_.values) value *= rule.share;
  }

  LOCKSTEP_HOST_DEVICE Pack<float, N> for_row(int32_t row) const {
    Pack<float, N> gradient;
    for (int i = 0; i < N; ++i) {
      const bool receives = receivers_[i] == row || receivers_[i] == SpreadRule::kEveryRow;
      gradient[i] = receives ? values_[i] : 0.0F;
    }
    return gradient;
  }

 private:
  Pack<float, N> values_;
  Pack<int32_t, N> receivers_;
};

/// The rows that one thread writes, and so shares one search of the offsets between.
inline constexpr int64_t kRowsPerRun = 16;

/// One thread of `spread_over_rows`.
template <int N>
struct SpreadOverRun {
  PoolBackward pool;
  RowCount rows;
  float* out;

  LOCKSTEP_HOST_DEVICE void operator()(int64_t run, int64_t pack) const {
    const int32_t* starts = pool.offsets.starts;
    int64_t row = run * kRowsPerRun;
    const int64_t run_end = std::min(row + kRowsPerRun, rows.get());
    for (int64_t sequence = 0; row < run_end; ++sequence) {
      // The next sequence is usually the right one, but any number of empty ones may come first.
      if (starts[sequence + 1] <= row) sequence = pool.offsets.sequence_of(row);
      const SpreadGradient<N> gradient(pool, SpreadRule::of(pool, sequence), pack);
      for (const int64_t end = std::min<int64_t>(run_end, starts[sequence + 1]); row < end; ++row)
        gradient.for_row(static_cast<int32_t>(row)).store(out + row * pool.width + pack * N);
    }
  }
};

/// Fills `out` with the gradient of the rows that were pooled.
template <class Backend>
void spread_over_rows(const Backend& backend, const PoolBackward& pool, const Tensor& out) {
  const RowCount rows = out.spec().rows.for_kernel();
  auto* values = out.data<float>();
  with_pack_size(pool.width, {pool.grad, pool.max_index, values}, [&](auto size) {
    constexpr int kN = decltype(size)::value;
    backend.for_each({(rows.capacity + kRowsPerRun - 1) / kRowsPerRun}, pool.width / kN,
                     SpreadOverRun<kN>{pool, rows, values});
  });
}

// The sum of each id's rows on the GPU, where work is dealt out by rows, so that a hot id holds up
// nothing. A source of Rows has `load<N>(position, pack)`, for the positions of IdGroups.

/// The Reduction over the members of each group.
template <int N, class Rows>
struct GroupSum {
  using Partial = Pack<float, N>;

  const int32_t* members;
  Rows rows;
  float* sums;
  int64_t width;

  LOCKSTEP_HOST_DEVICE Partial load(int64_t member, int64_t pack) const {
    return rows.template load<N>(members[member], pack);
  }
  LOCKSTEP_HOST_DEVICE static Partial combine(Partial earlier, Partial later) {
    return earlier + later;
  }
  LOCKSTEP_HOST_DEVICE void finish(int64_t group, int32_t /*length*/, int64_t pack,
                                   Partial sum) const {
    sum.store(sums + group * width + pack * N);
  }
  LOCKSTEP_HOST_DEVICE void finish_empty(int64_t group, int64_t pack) const {
    finish(group, 0, pack, Partial::all(0));
  }
};

/// `matrices` are those that `rows` reads. `sums` has a row for each group, and room for as many as
/// there are positions.
template <class Backend, class Rows>
void sum_groups(const Backend& backend, const IdGroups& groups, const Rows& rows,
                std::vector<const void*> matrices, const Tensor& sums) {
  const RowCount count = sums.spec().rows.for_kernel();
  const int64_t width = sums.width();
  auto* out = sums.data<float>();
  matrices.push_back(out);
  with_pack_size(width, matrices, [&](auto size) {
    constexpr int kN = decltype(size)::value;
    reduce_segments(backend, {count, groups.starts}, count.capacity, width / kN,
                    GroupSum<kN, Rows>{groups.members, rows, out, width});
  });
}

/// The rows of several matrices, through a list of their addresses.
struct ListedRows {
  /// One thread that lists a row.
  struct Fill {
    const float** addresses;
    const float* matrix;
    int64_t width;

    LOCKSTEP_HOST_DEVICE void operator()(int64_t row, int64_t /*column*/) const {
      addresses[row] = matrix + row * width;
    }
  };

  const float* const* addresses;

  template <int N>
  LOCKSTEP_HOST_DEVICE Pack<float, N> load(int64_t position, int64_t pack) const {
    return Pack<float, N>::load(addresses[position] + pack * N);
  }
};

/// The sums of SumById for several parts. Each of `parts` takes up as many positions as its
/// capacity.
template <class Backend>
void sum_parts_by_group(const Backend& backend, const IdGroups& groups,
                        std::span<const Tensor> parts, const Tensor& sums) {
  auto* addresses = backend.template scratch<const float*>(sums.spec().rows.capacity());
  std::vector<const void*> matrices;
  int64_t position = 0;
  for (const Tensor& part : parts) {
    const RowCount rows = part.spec().rows.for_kernel();
    const auto* matrix = part.data<float>();
    backend.for_each(rows, 1, ListedRows::Fill{addresses + position, matrix, sums.width()});
    matrices.push_back(matrix);
    position += rows.capacity;
  }
  sum_groups(backend, groups, ListedRows{addresses}, matrices, sums);
}

}  // namespace lockstep::gpu
