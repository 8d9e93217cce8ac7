#pragma once

#include <string>
#include <vector>

#include "base/error.h"

namespace lockstep::data {

/// The files that a path stands for: itself, or else the matches of a glob in sorted order.
/// Throws an InputError if there is none.
std::vector<std::string> part_files(const std::string& path);

/// "train.csv:12", or "train.csv" for a line whose number is unknown, and so is not positive.
inline std::string place_in_file(const std::string& path, int64_t line) {
  return line > 0 ? fmt::format("{}:{}", path, line) : path;
}

/// "train.csv:12: <cause>"
inline InputError error_at(const std::string& path, int64_t line, std::string_view cause) {
  return InputError("{}: {}", place_in_file(path, line), cause);
}

}  // namespace lockstep::data
