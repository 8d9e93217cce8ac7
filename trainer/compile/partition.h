#pragma once

#include <string>

#include "trainer/compile/engine.h"

namespace lockstep::compile {

/// Groups the connected nodes that `takes` accepts, and replaces each group with one op of this
/// name, which runs the kernel that `build` gives. If that is null, the group's nodes stay.
///
/// No group makes a cycle, spans forward and backward, or holds a node that changes state.
/// Such nodes keep their order, among themselves and against the readers of that state.
Program replace_groups(const Program& program, const std::string& op_name,
                       const std::function<bool(const Node&)>& takes,
                       const std::function<GroupKernel(Program& group)>& build);

/// Such as "matmul+add_bias".
std::string list_ops(const Program& program);

}  // namespace lockstep::compile
