#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file_system.h"
#include "checkpoint/manifest.h"

namespace lockstep::checkpoint {

/// What a user means by a path: a checkpoint or a model itself; the checkpoints, oldest first, of a
/// run directory or its checkpoints/ folder; or the model of a run that has none. Throws an
/// InputError if that is nothing.
std::vector<std::string> locate(FileSystem& files, const std::string& given);

/// The last of those. Throws an InputError if that is a matter of names, and the last is misnamed.
std::string locate_newest(FileSystem& files, const std::string& given);

/// Throws an InputError if the directory is named for another step than it holds.
void refuse_if_misnamed(const std::string& path, const Manifest& manifest);

/// Finds it even if the run was killed while it replaced its model.
std::optional<std::string> locate_model_of_run(FileSystem& files, const std::string& run);

}  // namespace lockstep::checkpoint
