#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "config/job.pb.h"
#include "trainer/data/formats/row_reader.h"

// Cells that hold numbers or lists, as programs and spreadsheets write them.

namespace lockstep::data {

/// A cell that is sound, but has to be read as a setting says. Such cells are of one kind, as all
/// prices from 1,000 up are, so they are never skipped as malformed.
class AmbiguousCell : public InputError {
 public:
  using InputError::InputError;
};

/// Which mark is the decimal one. The other one groups digits.
enum class Notation {
  /// The point, but a cell that suggests otherwise is not read.
  kUnsettled,
  kPoint,
  kComma,
};

Notation notation_of(const config::Data& settings);

/// Whether there is no text, or a usual sign for a missing value, such as NA, null, - or #DIV/0!.
bool is_missing(std::string_view text);

/// Empty unless `text` is a number that a float can hold. It may have grouped digits, a currency,
/// a per cent sign, which divides it by 100, or brackets for a minus. True and false are 1 and 0.
std::optional<double> as_number(std::string_view text, Notation notation);

/// Empty for a missing value. Throws an InputError for anything else that is not a number, which is
/// an AmbiguousCell if `data.decimal_comma` would settle it.
std::optional<double> parse_number(std::string_view text, Notation notation);

/// The items of a list within one cell, such as "1 2 3" or "[1, 2, 3]". "4,,6" has an empty one.
std::vector<std::string_view> split_numbers(std::string_view list, Notation notation);

/// The values of a list as JSON, Python or NumPy print it: `[3, 1]`, `['a', 'b']` or `[3 1]`. They
/// are those that the same list has in JSON Lines. Empty for other text, such as `[deleted]`.
std::optional<Cell> as_list(std::string_view text);

}  // namespace lockstep::data
