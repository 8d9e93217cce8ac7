#pragma once

#include <span>

#include "trainer/kernels/parallel.h"

// Sums of rows that lie all over memory, for CPU kernels. They add in the order of the plain loops
// in ops/pool.h, but keep each sum in registers, and ask for rows before they need them.

namespace lockstep::cpu {

inline constexpr int64_t kFloatsPerLine = 16;
/// Rows of a large table are rarely in the cache, and the hardware cannot guess the next.
inline constexpr int64_t kRowsAhead = 24;

struct IndexedRows {
  const float* data;
  int64_t width;
  const int32_t* index;

  const float* operator()(int64_t i) const { return data + index[i] * width; }
};

/// Rows `begin` to `end` - 1, at least one, of a list of `total`.
struct RowSpan {
  int64_t begin;
  int64_t end;
  int64_t total;
};

namespace detail {

/// `columns` is at most Capacity, and is a constant wherever it is equal.
template <int64_t Capacity, class RowAt, class Finish>
void add_strip(const RowAt& row_at, RowSpan rows, int64_t first, int64_t columns,
               const Finish& finish) {
  float sum[Capacity];
  for (float& element : sum) element = -0.0F;  // The one zero that changes nothing it is added to.
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    const float* coming = row_at(std::min(i + kRowsAhead, rows.total - 1)) + first;
    for (int64_t j = 0; j < Capacity; j += kFloatsPerLine) __builtin_prefetch(coming + j);
    const float* row = row_at(i) + first;
    for (int64_t j = 0; j < columns; ++j) sum[j] += row[j];
  }
  finish(first, columns, sum);
}

/// Calls `strip.operator()<Capacity>(first column, columns)` for each strip of a row.
template <class Strip>
void for_each_strip(int64_t width, const Strip& strip) {
  constexpr int64_t kWide = 4 * kFloatsPerLine;
  int64_t j = 0;
  for (; j + kWide <= width; j += kWide) strip.template operator()<kWide>(j, kWide);
  for (; j + kFloatsPerLine <= width; j += kFloatsPerLine)
    strip.template operator()<kFloatsPerLine>(j, kFloatsPerLine);
  if (j < width) strip.template operator()<kFloatsPerLine>(j, width - j);
}

}  // namespace detail

/// Sums the rows that `row_at(i)` points at, and calls `finish(first column, columns, sums)` for
/// each strip of the result. For the body of a loop of parallel.h.
template <class RowAt, class Finish>
void sum_strips(const RowAt& row_at, RowSpan rows, int64_t width, const Finish& finish) {
  detail::for_each_strip(width, [&]<int64_t Capacity>(int64_t first, int64_t columns) {
    detail::add_strip<Capacity>(row_at, rows, first, columns, finish);
  });
}

/// Likewise, but the rows of each lane are summed first, and then those sums. Lane k has the
/// indices below `lane_ends[k]`, and the rows are in the order of their lanes. With no ends there
/// is one lane.
template <class Finish>
void sum_strips_by_lane(const IndexedRows& terms, RowSpan rows, std::span<const int32_t> lane_ends,
                        const Finish& finish) {
  if (lane_ends.empty() || rows.end - rows.begin <= 2) {
    sum_strips(terms, rows, terms.width, finish);
    return;
  }
  detail::for_each_strip(terms.width, [&]<int64_t Capacity>(int64_t first, int64_t columns) {
    float total[Capacity];
    for (float& element : total) element = -0.0F;
    const auto add = [&](int64_t /*first*/, int64_t /*columns*/, const float* sum) {
      for (int64_t j = 0; j < columns; ++j) total[j] += sum[j];
    };
    auto lane = lane_ends.begin();
    for (RowSpan run{rows.begin, rows.begin, rows.total}; run.end < rows.end; run.begin = run.end) {
      while (*lane <= terms.index[run.begin]) ++lane;
      while (run.end < rows.end && terms.index[run.end] < *lane) ++run.end;
      detail::add_strip<Capacity>(terms, run, first, columns, add);
    }
    finish(first, columns, total);
  });
}

/// The squares of a row, added strip by strip, as those who get it from `sum_strips` add them.
inline double squares_of_strip(int64_t columns, const float* values) {
  return sum(columns, [=](int64_t j) { return double{values[j]} * values[j]; });
}
inline double squares_of_row(const float* row, int64_t width) {
  double squares = 0;
  detail::for_each_strip(width, [&]<int64_t>(int64_t first, int64_t columns) {
    squares += squares_of_strip(columns, row + first);
  });
  return squares;
}

/// out = that sum, over `divisor`.
template <class RowAt>
void add_rows(const RowAt& row_at, RowSpan rows, int64_t width, float* out, float divisor = 1) {
  sum_strips(row_at, rows, width, [=](int64_t first, int64_t columns, const float* sum) {
    for (int64_t j = 0; j < columns; ++j) out[first + j] = sum[j] / divisor;
  });
}

/// Calls `body(g, its rows)` for each group of rows of this width, from starts[g] to
/// starts[g + 1] - 1. Threads get equal shares of the rows, since the groups of a few common ids
/// hold most of them.
template <class Body>
void for_each_group(const int32_t* starts, int64_t groups, int64_t width, const Body& body) {
  const int64_t total = starts[groups];
  parallel_for(total, 2 * width, [&](int64_t begin, int64_t end) {
    const Body local = body;
    for (int64_t g = std::lower_bound(starts, starts + groups, begin) - starts; starts[g] < end;
         ++g)
      local(g, RowSpan{starts[g], starts[g + 1], total});
  });
}

}  // namespace lockstep::cpu
