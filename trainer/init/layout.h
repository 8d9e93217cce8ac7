#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trainer/init/propose.h"

namespace lockstep::init {

struct Layout {
  /// Those that a job can read, in the file's order. There is at least one.
  std::vector<std::string> columns;
  /// Of a table. A colon may stand for "::".
  std::optional<char> delimiter;
};

/// Sets `data.format` and whatever else a reader needs to find the columns, and lists those.
Layout guess_layout(const Request& request, Proposal& proposal);

}  // namespace lockstep::init
