#pragma once

#include <optional>
#include <string>

#include "trainer/compile/program.h"
#include "trainer/compile/tracking.h"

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
Trace trace(const Function& function, const Specs& inputs);

}  // namespace lockstep::compile
