#pragma once

#include <functional>

#include "base/group.h"

namespace lockstep {

/// Runs `body` on `size` threads that form a group. An error that escapes it fails the test.
void on_ranks(int size, const std::function<void(Group&)>& body);

}  // namespace lockstep
