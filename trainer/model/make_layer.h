#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "config/job.pb.h"
#include "trainer/nn/layer.h"

namespace lockstep::job {

/// What a layer's constructor needs to know beyond its own settings.
struct Surroundings {
  const config::Model& model;
  /// For each input that is a feature of ids, how many it has.
  std::vector<std::optional<int64_t>> id_counts;
  /// What the loss needs, and whether no later layer could give it.
  int64_t output_width = 0;
  bool sets_output_width = false;
  /// The length of its input's sequences, if all have the same.
  std::optional<int64_t> sequence_length;
  /// That of a feature's sequences in training, if all have the same, and otherwise 0.
  int64_t training_length = 0;
  /// For an embedding: this rank's rows if it is sharded, and the table if it shares one.
  std::optional<RowSplit> split;
  Tensor shared_table;
  /// For `dot` and `interact`: the width of a vector, and the length to flatten each input to, or
  /// 0.
  int64_t vector_width = 0;
  std::vector<int64_t> flat_lengths;
};

/// The layer that a config describes, not yet built. An InputError has the cause alone.
std::shared_ptr<nn::Layer> make_layer(const std::string& name, const config::Layer& layer,
                                      const Surroundings& around);

}  // namespace lockstep::job
