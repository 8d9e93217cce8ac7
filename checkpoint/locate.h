#pragma once

#include <string>
#include <vector>

#include "base/file_system.h"

namespace lockstep::checkpoint {

/// What a user means by `path`: a checkpoint or a model itself, or the checkpoints, oldest first,
/// of a run directory or its checkpoints/ folder. Throws an InputError if that is nothing.
std::vector<std::string> locate(FileSystem& files, const std::string& path);

}  // namespace lockstep::checkpoint
