#pragma once

#include <vector>

#include "config/load.h"

// The tables of a job's `embedding` layers, and the ids that index them.

namespace lockstep::config {

/// The layer whose table this embedding reads: itself, unless it is `shared_with` another.
int table_owner(const Model& model, int layer);

/// Whether an output layer is tied to this embedding's table, whose gradient is then dense.
bool has_tied_table(const Model& model, int layer);

/// The feature that a layer reads first, or -1 if it reads a layer.
int feature_of_layer(const Job& job, int layer);

/// For each feature, the first of those that give equal values equal ids, since shared tables join
/// them. That is the feature itself if there is no other.
std::vector<int> id_spaces(const Job& job);

/// Whether the ids of a feature's values are the same whichever column they stand in.
bool has_unsalted_ids(const Job& job, int feature);

/// Whether its ids need 64 bits.
bool has_wide_ids(const Feature& feature);

/// For `validate`, once the layers are known to be wired soundly.
void check_tables(const Job& job, const Origins& origins);

}  // namespace lockstep::config
