#pragma once

#include <list>

#include "trainer/compile/replay.h"

namespace lockstep::compile {

/// Runs one program on inputs of any row counts, in one arena.
///
/// Usually one replay serves all inputs, and grows to the largest. But where a GPU library runs at
/// capacity its bits depend on the capacity, so each batch gets a replay of its own capacities, as
/// in eager mode, and the most recently used are kept.
class Executable {
 public:
  static constexpr size_t kMostReplays = 64;

  explicit Executable(Program program, bool reuse_memory = true)
      : program_(std::move(program)), reuse_memory_(reuse_memory) {}

  /// The inputs must have the signatures that were traced. The outputs last until the next run.
  Tensors run(const Tensors& inputs) { return run(inputs, InputLayout(specs_of(inputs))); }
  Tensors run(const Tensors& inputs, const InputLayout& layout);

  /// The most recently used first.
  const std::list<Replay>& replays() const { return replays_; }
  size_t arena_bytes() const { return arena_bytes_; }

 private:
  Replay& replay_for(std::vector<int64_t> capacities);
  bool needs_exact_capacities() const;

  Program program_;
  bool reuse_memory_;
  std::list<Replay> replays_;
  Memory arena_;
  size_t arena_bytes_ = 0;
};

}  // namespace lockstep::compile
