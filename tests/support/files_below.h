#pragma once

#include <filesystem>
#include <map>

#include "tests/support/checks.h"

namespace lockstep {

/// The content of every file in a tree, by its path within it.
inline std::map<std::string, std::string> files_below(const std::string& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file())
      files[entry.path().lexically_relative(folder)] = read_file(entry.path());
  }
  return files;
}

}  // namespace lockstep
