#pragma once

#include <string>
#include <vector>

#include "trainer/compile/engine.h"

namespace lockstep::compile {

struct Pass {
  std::string name;
  std::function<Program(const Program&)> run;
};

/// The last pass. It runs for each capacity, and does not change the graph.
inline constexpr std::string_view kMemoryPlan = "memory_plan";

/// The built-in passes, in order.
std::vector<std::string> pass_names();

/// The built-in passes that are not `disabled`, with the engines, in their order, in the middle:
/// they get plain matmuls and elementwise ops, and what they leave is fused afterwards.
/// "fusion" stands for all fusions. Throws an InputError for an unknown name.
std::vector<Pass> make_pipeline(const std::vector<std::string>& disabled, const Engines& engines);

/// Runs the passes, and calls `observe` after each. Throws a RuntimeError that names a pass which
/// leaves a value undefined or of the wrong shape, or drops, merges or reorders a change of state.
Program run_passes(Program original, const std::vector<Pass>& passes,
                   const std::function<void(const std::string& pass, const Program&)>& observe);

}  // namespace lockstep::compile
