#pragma once

#include <algorithm>

#include "trainer/kernels/pack.h"
#include "trainer/tensor/extent.h"

// Reduces each *segment* of a run of rows to one row, with a bounded share for every thread
// however long a segment is.
//
// A segment is cut, from its own start, into *pieces* of 32 rows, and a thread combines one pack of
// columns of one piece, from left to right. The next *level* does the same with the results of 32
// such pieces, and so on until a piece is the whole segment. So the order of operations follows
// from the segment's length alone, and for up to 32 rows it is that of a plain loop.
//
// A Reduction has:
//
//   Partial                                  what some rows of one pack of columns reduce to
//   load(row, pack)                          the Partial of one row
//   combine(earlier, later)                  static
//   finish(segment, length, pack, partial)   stores the result of a segment
//   finish_empty(segment, pack)

namespace lockstep::gpu {

inline constexpr int kPieceBits = 5;

/// The pieces of one level, which each have up to 2^bits rows. They are found from the offsets
/// alone, with no list of them made: a *task* is a number that stands for one piece or for none.
struct PieceLevel {
  struct Piece {
    /// -1 for none.
    int64_t segment = -1;
    int64_t segment_begin = 0;
    int64_t segment_end = 0;
    int64_t begin = 0;
  };

  OffsetsView segments;
  int64_t row_capacity;
  int bits;

  LOCKSTEP_HOST_DEVICE int64_t span() const { return int64_t{1} << bits; }
  LOCKSTEP_HOST_DEVICE bool is_lowest() const { return bits == kPieceBits; }
  LOCKSTEP_HOST_DEVICE PieceLevel below() const {
    return {segments, row_capacity, bits - kPieceBits};
  }
  /// Window w is the `span` rows from row w * `span` on.
  LOCKSTEP_HOST_DEVICE int64_t windows() const { return (row_capacity + span() - 1) >> bits; }

  int64_t tasks() const {
    return windows() + (is_lowest() ? segments.sequences.capacity : below().windows());
  }
  LOCKSTEP_HOST_DEVICE Piece piece_of(int64_t task) const {
    return task < windows() ? later_piece(task) : first_piece(task - windows());
  }

  /// Where the results of the segments that have several pieces wait for the next level. In one
  /// window start at most one of their first pieces and one of their later ones.
  int64_t slots() const { return 2 * windows(); }
  LOCKSTEP_HOST_DEVICE int64_t slot_of(int64_t segment_begin, int64_t piece_begin) const {
    return 2 * (piece_begin >> bits) + (piece_begin == segment_begin ? 1 : 0);
  }

 private:
  LOCKSTEP_HOST_DEVICE Piece start_of(int64_t segment) const {
    const int64_t begin = segments.starts[segment];
    return {segment, begin, segments.starts[segment + 1], begin};
  }
  LOCKSTEP_HOST_DEVICE Piece start_of_segment_with(int64_t row) const {
    const bool is_in_use = row < segments.starts[segments.sequences.get()];
    return is_in_use ? start_of(segments.sequence_of(row)) : Piece();
  }

  /// A piece that follows a full one belongs to the segment that holds its window's first row.
  LOCKSTEP_HOST_DEVICE Piece later_piece(int64_t window) const {
    const int64_t row = window << bits;
    Piece piece = start_of_segment_with(row);
    piece.begin = row + (piece.segment_begin & (span() - 1));
    return piece.segment_begin < row && piece.begin < piece.segment_end ? piece : Piece();
  }

  /// Every segment has a piece on the lowest level. Higher up, only those have that outgrew the
  /// level below, and each is found through the first of that level's windows to start within it.
  LOCKSTEP_HOST_DEVICE Piece first_piece(int64_t index) const {
    if (is_lowest()) return index < segments.sequences.get() ? start_of(index) : Piece();
    const int64_t part = below().span();
    const Piece piece = start_of_segment_with(index * part);
    return piece.segment_end - piece.begin > part && index * part - piece.begin < part ? piece
                                                                                       : Piece();
  }
};

/// Combines `load(0)` to `load(count - 1)` from left to right. Loads go out in batches, the last
/// one filled up with repeats, so that a thread waits for memory once for each batch.
template <class Reduction, class Load>
LOCKSTEP_HOST_DEVICE typename Reduction::Partial fold_parts(int count, const Load& load) {
  constexpr int kBatch = 4;
  typename Reduction::Partial total = load(0);
  for (int first = 1; first < count; first += kBatch) {
    typename Reduction::Partial batch[kBatch];
    LOCKSTEP_GPU_UNROLL()
    for (int i = 0; i < kBatch; ++i) batch[i] = load(std::min(first + i, count - 1));
    LOCKSTEP_GPU_UNROLL()
    for (int i = 0; i < kBatch; ++i) {
      if (first + i < count) total = Reduction::combine(total, batch[i]);
    }
  }
  return total;
}

/// One thread of one level.
template <class Reduction, bool kIsLowest>
struct ReducePiece {
  using Partial = typename Reduction::Partial;

  Reduction reduction;
  PieceLevel level;
  int64_t packs;
  /// The slots of the level below, and of this one.
  const Partial* parts;
  Partial* results;

  LOCKSTEP_HOST_DEVICE void operator()(int64_t task, int64_t pack) const {
    const PieceLevel::Piece piece = level.piece_of(task);
    if (piece.segment < 0) return;
    const int64_t length = piece.segment_end - piece.segment_begin;
    if (length == 0) return reduction.finish_empty(piece.segment, pack);

    const PieceLevel below = level.below();
    const int64_t rows = std::min(level.span(), piece.segment_end - piece.begin);
    const auto count = static_cast<int>((rows + below.span() - 1) >> below.bits);
    const Partial result = fold_parts<Reduction>(count, [&](int part) {
      if constexpr (kIsLowest) {
        return reduction.load(piece.begin + part, pack);
      } else {
        const int64_t begin = piece.begin + part * below.span();
        return parts[below.slot_of(piece.segment_begin, begin) * packs + pack];
      }
    });
    if (rows == length) {
      reduction.finish(piece.segment, static_cast<int32_t>(length), pack, result);
    } else {
      results[level.slot_of(piece.segment_begin, piece.begin) * packs + pack] = result;
    }
  }
};

/// One launch for each level that a segment of `row_capacity` rows would need.
template <class Backend, class Reduction>
void reduce_segments(const Backend& backend, OffsetsView segments, int64_t row_capacity,
                     int64_t packs, const Reduction& reduction) {
  using Partial = typename Reduction::Partial;
  const auto slots_of = [&](const PieceLevel& level) {
    return backend.template scratch<Partial>(level.slots() * packs);
  };
  PieceLevel level{segments, row_capacity, kPieceBits};
  Partial* results = slots_of(level);
  backend.for_each({level.tasks()}, packs,
                   ReducePiece<Reduction, true>{reduction, level, packs, nullptr, results});
  while (level.span() < row_capacity) {
    level.bits += kPieceBits;
    const Partial* parts = results;
    results = slots_of(level);
    backend.for_each({level.tasks()}, packs,
                     ReducePiece<Reduction, false>{reduction, level, packs, parts, results});
  }
}

}  // namespace lockstep::gpu
