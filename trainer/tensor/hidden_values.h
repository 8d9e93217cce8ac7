#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"

namespace lockstep {

/// Code asked for values, or for a varying row count, that a trace does not have.
class HiddenValueError : public InputError {
 public:
  using InputError::InputError;
};

/// While a thread traces, whatever it read would be frozen into the graph, and whatever it wrote
/// would not be replayed. So it may touch only the unnamed tensors that it has made since it began,
/// whose ids are at least `first_visible_id`, and only until an op uses them. 0 hides nothing.
void hide_values(uint64_t first_visible_id);
uint64_t first_visible_id();

/// Throws a HiddenValueError about `what` if this thread is tracing.
void refuse_while_tracing(std::string_view what);

}  // namespace lockstep
