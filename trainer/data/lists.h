#pragma once

#include <optional>
#include <string_view>

#include "trainer/data/formats/row_reader.h"

namespace lockstep::data {

/// The values of a list as JSON, Python or NumPy print it: `[3, 1]`, `['a', 'b']` or `[3 1]`. They
/// are those that the same list has in JSON Lines. Empty for other text, such as `[deleted]`.
std::optional<Cell> as_list(std::string_view text);

}  // namespace lockstep::data
