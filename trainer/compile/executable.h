#pragma once

#include <functional>
#include <list>
#include <vector>
#include "trainer/compile/guards.h"
#include "trainer/compile/memory_plan.h"
#include "trainer/tensor/memory.h"

namespace lockstep::compile {

/// Records, without running it, the work that `enqueue` puts on the GPU's stream. The result
/// launches that work as one CUDA graph.
std::function<void()> capture_cuda_graph(Stream& stream, const std::function<void()>& enqueue);

/// A program made ready for inputs up to given capacities: a flat list of kernels whose tensors are
/// already in place. Running it infers no shape and allocates no tensor.
///
/// On the CPU it reads inputs where they lie. On the GPU it copies them in, so that CUDA graphs can
/// replay the kernels; those are captured in the second run, once the first has set libraries up.
class Replay {
 public:
  Replay(const Program& program, const std::vector<int64_t>& capacities, bool reuse_memory);
  Replay(const Replay&) = delete;
  Replay& operator=(const Replay&) = delete;

  const Program& program() const { return program_; }
  const MemoryPlan& memory_plan() const { return plan_; }
  std::vector<int64_t> capacities() const { return layout_.capacities(); }
  Device device() const { return device_; }

  /// Call before `run`, and again to move. Any number of replays may take turns in one arena. An
  /// empty one lets go of the last.
  void place_in(const Arena& arena);

  /// `layout` is that of `inputs`. The outputs are in the arena, and have the caller's extents and
  /// offsets, as they would in eager mode.
  Tensors run(const Tensors& inputs, const InputLayout& layout);

 private:
  void bind_inputs(const Tensors& inputs);
  void run_nodes(size_t begin, size_t end) const;
  void capture();

  Program program_;
  InputLayout layout_;
  Device device_;
  MemoryPlan plan_;
  /// Every place in `program_` that holds a value, with the index of the input that it is, if any.
  std::vector<Tensor*> mentions_;
  /// Which outputs are captured tensors, and so are returned as they are.
  std::vector<bool> returns_state_;
  std::vector<std::pair<Tensor*, size_t>> input_mentions_;
  bool has_run_ = false;
  /// CUDA graphs, and between them the ops that cannot be captured.
  std::vector<std::function<void()>> launches_;
  /// The scratch memory that those graphs point at.
  Arena scratch_;
};

/// Runs one program on inputs of any row counts, in one arena.
///
/// Usually one replay serves all inputs, and grows to the largest. But where the bits of a GPU
/// kernel depend on an extent's capacity, as a library's do, that extent keeps each batch's own
/// capacity, as in eager mode. There is then a replay for each, and the most recently used are
/// kept.
class Executable {
 public:
  static constexpr size_t kMostReplays = 64;

  explicit Executable(Program program, bool reuse_memory = true);

  /// The inputs must have the signatures that were traced. The outputs last until the next run.
  Tensors run(const Tensors& inputs) { return run(inputs, InputLayout(specs_of(inputs))); }
  Tensors run(const Tensors& inputs, const InputLayout& layout);

  /// The most recently used first.
  const std::list<Replay>& replays() const { return replays_; }
  size_t arena_bytes() const { return arena_.size(); }

 private:
  Replay& replay_for(std::vector<int64_t> capacities);

  Program program_;
  bool reuse_memory_;
  /// For each extent of the inputs: whether it keeps its capacity, and if not, the largest so far.
  std::vector<bool> is_exact_;
  std::vector<int64_t> largest_;
  std::list<Replay> replays_;
  Arena arena_;
};

}  // namespace lockstep::compile
