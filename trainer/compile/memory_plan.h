#pragma once

#include <unordered_map>

#include "trainer/compile/program.h"

namespace lockstep::compile {

/// Where in one arena each value of a program lives.
struct MemoryPlan {
  /// By the value's id.
  std::unordered_map<uint64_t, size_t> offsets;
  size_t bytes = 0;
  /// The values that are not in the arena, but are computed where a Store would put them.
  std::unordered_map<uint64_t, Tensor> destinations;
};

/// Places the outputs of all nodes, and the program's inputs too if it has to hold copies of them.
/// With `reuse`, values share memory unless they are alive at the same time, and the program's
/// outputs stay alive. A node's output shares with its input only if the op's info allows it.
MemoryPlan plan_memory(const Program& program, bool hold_inputs, bool reuse);

}  // namespace lockstep::compile
