#pragma once

#include <cmath>
#include <optional>
#include "trainer/kernels/math.h"
#include "trainer/kernels/pack.h"
#include "trainer/ops/rnn/cells.h"
#include "trainer/ops/rnn/recurrence.h"
#include "trainer/ops/rnn/time_steps.h"

namespace lockstep::gpu {

using Quad = Pack<float, 4>;

/// The nearest number that a GEMM's operand of this precision can hold.
LOCKSTEP_HOST_DEVICE inline float rounded_operand(float x, Precision precision) {
  if (precision == Precision::kF32) return x;
  return reinterpret_bits<float>(rounded_bits(x, precision == Precision::kBf16 ? 16 : 13));
}

/// A matrix of [rows, depth] that stays in one block's shared memory, and multiplies a *tile* of
/// four vectors at a time. Operands are rounded to the precision; the arithmetic is F32.
///
/// A thread multiplies four rows by the four vectors, over one *part* of the depth, and the parts
/// are then added in order. So the bits of a result depend on the matrix's shape, and not on the
/// other vectors.
///
/// A Block has `shared()`, and `each_thread(body)`, which calls `body(thread)` on kThreads threads
/// and then waits for them all.
struct PersistentMatrix {
  static constexpr int kThreads = 256;
  static constexpr int kTile = 4;

  /// A multiple of 4, and at most 4 * kThreads.
  int rows;
  int depth;
  Precision precision;

  size_t shared_bytes() const { return sizeof(Quad) * (sums_at() + kTile * kThreads); }

  /// Sets each element to `element(row, k)`. Neighbouring threads read neighbours along the depth
  /// or along the rows, whichever lie side by side in the source.
  template <class Block, class Element>
  LOCKSTEP_HOST_DEVICE void fill(const Block& block, bool along_depth,
                                 const Element& element) const {
    block.each_thread([&](int thread) {
      LOCKSTEP_GPU_UNROLL(4)
      for (int i = thread; i < quads() * depth; i += kThreads) {
        const int quad = along_depth ? i / depth : i % quads();
        const int k = along_depth ? i % depth : i / quads();
        Quad four;
        for (int r = 0; r < 4; ++r) four[r] = rounded_operand(element(4 * quad + r, k), precision);
        block.shared()[k * quads() + quad] = four;
      }
    });
  }

  /// Multiplies `count` vectors, from 1 to kTile, that lie one after the other at `vectors`. Calls
  /// `emit(vector, row, result)` for each result.
  template <class Block, class Emit>
  LOCKSTEP_HOST_DEVICE void multiply(const Block& block, const float* vectors, int count,
                                     const Emit& emit) const {
    Quad* shared = block.shared();
    block.each_thread([&](int thread) { stage_tile(shared, thread, vectors, count); });
    block.each_thread([&](int thread) { multiply_part(shared, thread); });
    block.each_thread([&](int thread) {
      for (int i = thread; i < count * rows; i += kThreads)
        emit(i / rows, i % rows, add_parts(shared, i / rows, i % rows));
    });
  }

 private:
  // Shared memory holds, in quads: the matrix as [depth, rows / 4], the tile as [depth], and the
  // threads' sums as [kTile, kThreads]. Neighbouring threads then touch neighbouring quads.
  LOCKSTEP_HOST_DEVICE int quads() const { return rows / 4; }
  LOCKSTEP_HOST_DEVICE int parts() const { return kThreads / quads(); }
  LOCKSTEP_HOST_DEVICE int tile_at() const { return depth * quads(); }
  LOCKSTEP_HOST_DEVICE int sums_at() const { return tile_at() + depth; }

  /// A short tile is filled up with its last vector.
  LOCKSTEP_HOST_DEVICE void stage_tile(Quad* shared, int thread, const float* vectors,
                                       int count) const {
    LOCKSTEP_GPU_UNROLL(4)
    for (int k = thread; k < depth; k += kThreads) {
      Quad four;
      for (int v = 0; v < kTile; ++v)
        four[v] = rounded_operand(vectors[std::min(v, count - 1) * depth + k], precision);
      shared[tile_at() + k] = four;
    }
  }

  LOCKSTEP_HOST_DEVICE void multiply_part(Quad* shared, int thread) const {
    const int part = thread / quads();
    const int quad = thread % quads();
    if (part >= parts()) return;
    Quad sums[kTile] = {};
    LOCKSTEP_GPU_UNROLL(4)
    for (int k = part; k < depth; k += parts()) {
      const Quad weights = shared[k * quads() + quad];
      const Quad inputs = shared[tile_at() + k];
      for (int v = 0; v < kTile; ++v) {
        for (int r = 0; r < 4; ++r) sums[v][r] = fmaf(weights[r], inputs[v], sums[v][r]);
      }
    }
    for (int v = 0; v < kTile; ++v) shared[sums_at() + v * kThreads + thread] = sums[v];
  }

  LOCKSTEP_HOST_DEVICE float add_parts(const Quad* shared, int vector, int row) const {
    const Quad* sums = shared + sums_at() + vector * kThreads + row / 4;
    float total = 0;
    for (int part = 0; part < parts(); ++part) total += sums[part * quads()][row % 4];
    return total;
  }
};

/// What a GPU offers to a kernel whose blocks must all run at once.
struct PersistentLimits {
  /// 0 if it cannot launch such a kernel.
  int blocks = 0;
  /// For each block.
  size_t shared_bytes = 0;
};

/// Of this process's GPU, in a build with CUDA.
PersistentLimits persistent_limits();

/// How one pass of a recurrence is dealt out to blocks that keep weight_hh in shared memory.
///
/// The units are cut into *slices*, and the tiles of places are dealt in turn to *teams*. A team
/// has one block for each slice, which owns those units of the team's places for all time steps.
struct PersistentPlan {
  enum class Pass { kForward, kBackward };

  int slice_units;
  int slices;
  int teams;
  /// Forward, the rows of weight_hh for each gate of the slice's units. Backward, the transpose of
  /// its columns for those units.
  PersistentMatrix matrix;

  int blocks() const { return slices * teams; }
};

/// Empty if the weights do not fit, or if there are so many sequences that one library product for
/// each time step is the better way. `sequences` is a capacity. Besides that choice, which shows in
/// the bits, it changes only the teams, which do not.
std::optional<PersistentPlan> plan_persistent(PersistentPlan::Pass pass, Cell cell, int64_t units,
                                              int64_t sequences, Precision precision,
                                              PersistentLimits limits);

// All time steps of one pass in one kernel, whose blocks keep weight_hh in shared memory.
//
// A Grid has `each_block(body)`, which calls `body(block)` on all blocks and then waits for them
// all. A block has what PersistentMatrix needs, and `index()`. Between two such waits a block reads
// nothing that another writes.

/// The units and places that one block owns.
template <class Block>
class BlockShare {
 public:
  LOCKSTEP_HOST_DEVICE BlockShare(const Block& block, const PersistentPlan& plan, int64_t units)
      : block_(block),
        plan_(plan),
        team_(block.index() / plan.slices),
        first_unit_(block.index() % plan.slices * plan.slice_units),
        unit_count_(std::min(plan.slice_units, static_cast<int>(units) - first_unit_)) {}

  /// Whether the slice's unit `i` exists. The last slice may be short.
  LOCKSTEP_HOST_DEVICE bool has(int i) const { return i < unit_count_; }
  LOCKSTEP_HOST_DEVICE int64_t unit(int i) const { return first_unit_ + i; }

  /// Multiplies the row of `vectors` of each of its places below `count`, and calls
  /// `emit(place, row of the matrix, result)`.
  template <class Emit>
  LOCKSTEP_HOST_DEVICE void multiply(const float* vectors, int64_t count, const Emit& emit) const {
    for (int64_t first = place(0); first < count; first += int64_t{kTile} * plan_.teams) {
      plan_.matrix.multiply(
          block_, vectors + first * plan_.matrix.depth,
          static_cast<int>(std::min(int64_t{kTile}, count - first)),
          [&](int vector, int row, float result) { emit(first + vector, row, result); });
    }
  }

  /// Calls the cell for each of its units, in each of its places of the cell's step.
  template <class CellStep>
  LOCKSTEP_HOST_DEVICE void run(const CellStep& cell) const {
    block_.each_thread([&](int thread) {
      for (int i = thread; place(i / unit_count_) < cell.step.count;
           i += PersistentMatrix::kThreads)
        cell(place(i / unit_count_), unit(i % unit_count_), unit(i % unit_count_) + 1);
    });
  }

 private:
  static constexpr int kTile = PersistentMatrix::kTile;

  /// Its nth, in rising order.
  LOCKSTEP_HOST_DEVICE int64_t place(int n) const {
    return (n / kTile * plan_.teams + team_) * kTile + n % kTile;
  }

  const Block& block_;
  const PersistentPlan& plan_;
  int team_;
  int first_unit_;
  int unit_count_;
};

template <class T>
struct PersistentForward {
  PersistentPlan plan;
  DeviceTimeSteps steps;
  CellForward<T> buffers;
  const float* weight;

  template <class Grid>
  LOCKSTEP_HOST_DEVICE void operator()(const Grid& grid) const {
    using Block = typename Grid::Block;
    CellForward<T> cell = buffers;
    const int64_t units = cell.units;
    const int slice = plan.slice_units;
    cell.step = steps.step(0);
    grid.each_block([&](const Block& block) {
      const BlockShare<Block> share(block, plan, units);
      plan.matrix.fill(block, /*along_depth=*/true, [&](int row, int k) {
        const int i = row % slice;
        return share.has(i) ? weight[(row / slice * units + share.unit(i)) * units + k] : 0.0F;
      });
      share.run(CellStart<T>{cell});
    });
    for (int64_t time = 0, end = steps.step_count(); time < end; ++time) {
      cell.step = steps.step(time);
      grid.each_block([&](const Block& block) {
        const BlockShare<Block> share(block, plan, units);
        share.multiply(cell.hidden_before(), cell.step.count,
                       [&](int64_t place, int row, float result) {
                         float* gates = cell.products + place * cell.gates();
                         const int i = row % slice;
                         if (share.has(i)) gates[row / slice * units + share.unit(i)] = result;
                       });
        share.run(cell);
      });
    }
  }
};

template <class T>
struct PersistentBackward {
  PersistentPlan plan;
  DeviceTimeSteps steps;
  CellBackward<T> buffers;
  const float* weight;

  template <class Grid>
  LOCKSTEP_HOST_DEVICE void operator()(const Grid& grid) const {
    using Block = typename Grid::Block;
    CellBackward<T> cell = buffers;
    const int64_t units = cell.units;
    grid.each_block([&](const Block& block) {
      const BlockShare<Block> share(block, plan, units);
      plan.matrix.fill(block, /*along_depth=*/false, [&](int i, int k) {
        return share.has(i) ? weight[k * units + share.unit(i)] : 0.0F;
      });
    });
    for (int64_t time = steps.step_count() - 1; time >= 0; --time) {
      cell.step = steps.step(time);
      grid.each_block([&](const Block& block) {
        const BlockShare<Block> share(block, plan, units);
        share.multiply(cell.products_grad(time + 1), cell.step.count_after,
                       [&](int64_t place, int i, float result) {
                         if (share.has(i))
                           cell.hidden_carry[place * units + share.unit(i)] += result;
                       });
        share.run(cell);
      });
    }
  }
};

// Both enqueue what has to come first, and return the kernel. They use capacities and no count.

template <class T, class Backend>
PersistentForward<T> prepare_persistent(const Backend& backend, const PersistentPlan& plan,
                                        const Recurrence& op, const KernelArgs& k) {
  const DeviceTimeSteps steps =
      schedule_time_steps(backend, k.in[0].spec().levels.back(), op.reverse);
  return {plan, steps, begin_forward<T>(op, k, steps.rows, steps.sequences), k.in[1].data<float>()};
}

template <class T, class Backend>
PersistentBackward<T> prepare_persistent(const Backend& backend, const PersistentPlan& plan,
                                         const RecurrenceGrad& op, const KernelArgs& k) {
  const DeviceTimeSteps steps =
      schedule_time_steps(backend, k.in[2].spec().levels.back(), op.reverse);
  return {plan, steps, begin_backward<T>(op, k, steps.rows, steps.sequences),
          k.in[1].data<float>()};
}

}  // namespace lockstep::gpu
