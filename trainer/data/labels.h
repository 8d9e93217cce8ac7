#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/load.h"

namespace lockstep::data {

/// Equal for the spellings of one label: those that differ in case, Unicode form or spacing, or as
/// 1 does from 1.0.
std::string label_key(std::string_view label);

/// Whether a trimmed cell of classes says that the row has none, as an empty one or N/A does. That
/// is narrower than `is_missing`, since `none` and `-` are usual classes.
bool is_missing_label(std::string_view label);

/// Puts the sorted labels of `examples` training rows into the order of the model's outputs: for a
/// binary loss, the negative one and then the positive one. Adds a warning for each sign that they
/// are not the classes that the user takes them for.
std::vector<std::string> arrange_labels(const config::LoadedJob& config,
                                        std::vector<std::string> labels, int64_t examples,
                                        std::vector<std::string>& warnings);

}  // namespace lockstep::data
