#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "trainer/graph/op.h"

namespace lockstep {

/// The names of all built-in ops.
std::vector<std::string> op_names();

/// The inverse of Op::name and Op::attributes. Throws an InputError if either is unknown.
Op make_op(std::string_view name, const Attributes& attributes = {});

}  // namespace lockstep
