#pragma once

#include <optional>
#include <string>

#include "trainer/compile/guards.h"
#include "trainer/compile/program.h"

namespace lockstep::compile {

struct Trace {
  /// Empty if the function cannot be a graph.
  std::optional<Program> program;
  std::string why_not;
  /// When this outcome, either one, holds for another call.
  Guards guards;
};

/// Runs `function` on placeholders like `inputs`. No op runs, so no state changes, but the
/// function's other effects take place now and never on replay.
Trace trace(const Function& function, const Tensors& inputs);

/// What the guards on inputs compare: each one's spec, and whether it repeats an earlier one.
/// `layout` is that of `inputs`.
InputSignatures signatures_of(const Tensors& inputs, const InputLayout& layout);

}  // namespace lockstep::compile
