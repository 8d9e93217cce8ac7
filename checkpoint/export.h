#pragma once

#include <functional>
#include <string>

#include "checkpoint/reader.h"

namespace lockstep::checkpoint {

/// The manifest of the model that has a checkpoint's best weights, or if it has none, those of its
/// own step. Metrics and config are of those weights.
Manifest manifest_of_model(Manifest checkpoint);

/// Writes a checkpoint as a model, and returns the manifest of that. It has no optimizer state, and
/// the first of these that there is: the best weights so far; the averaged ones; the last ones.
Manifest export_model(FileSystem& files, const Reader& stored, const std::string& path);

/// Likewise, for `ckpt export`. Throws an InputError unless `target` is missing or an empty
/// directory, and no name that a run would later take for its own.
Manifest export_to_new_directory(FileSystem& files, const Reader& stored,
                                 const std::string& target);

// The parts of those two, for other formats.

Manifest manifest_of_export(const Reader& stored);
/// Checks their files, and reads rows only when they are asked for.
std::vector<Buffer> weights_of_export(const Reader& stored);

/// Checks `target` as above, and has `write` make a directory at a free path, whole or not at all.
/// That becomes `target`, where the file `last` is the last to appear.
void fill_new_directory(FileSystem& files, const std::string& target, std::string_view last,
                        const std::function<void(const std::string& path)>& write);

}  // namespace lockstep::checkpoint
