#pragma once

#include "config/load.h"

namespace lockstep::config {

/// Checks all that can be known without the data: the rules in the schema, that settings agree with
/// each other, and that names are unique and refer to something. Throws an InputError.
void validate(const Job& job, const Origins& origins);

/// The name of each layer: its own, or its kind and a count, such as "linear_0".
std::vector<std::string> layer_names(const Model& model);

/// What layer `index` reads: the inputs it names, else the layer before, else the first feature.
std::vector<std::string> layer_inputs(const Job& job, int index);

/// Throws an InputError if the job has lanes, and fewer than `ranks`.
void check_lanes(const LoadedJob& config, int ranks);

}  // namespace lockstep::config
