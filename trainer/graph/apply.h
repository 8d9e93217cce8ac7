#pragma once

#include "trainer/graph/op.h"

namespace lockstep {

/// The one way to use an op. Runs it, records it, or both, as the current context says, and
/// returns its outputs without the intermediate ones.
///
/// An object, not a function, so that argument-dependent lookup never prefers std::apply.
inline constexpr struct Apply {
  Tensors operator()(const Op& op, const Tensors& inputs) const;
} apply;

}  // namespace lockstep
