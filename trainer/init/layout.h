#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trainer/init/propose.h"

namespace lockstep::init {

struct Layout {
  /// Those that a job can read, in the file's order. There is at least one.
  std::vector<std::string> columns;
  /// Whether the header ends in empty cells, as a spreadsheet writes it if some rows are longer.
  bool has_spare_columns = false;
  /// Of a table.
  std::optional<char> delimiter;
};

/// Sets `data.format` and whatever else a reader needs to find the columns, and lists those.
Layout guess_layout(const Request& request, Proposal& proposal);

}  // namespace lockstep::init
