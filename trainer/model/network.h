#pragma once

#include <memory>
#include <optional>
#include <vector>
#include "config/job.pb.h"
#include "config/load.h"
#include "config/task.h"
#include "trainer/data/batch.h"
#include "trainer/data/summary.h"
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
};

/// The layer that a config describes, not yet built. An InputError has the cause alone.
std::shared_ptr<nn::Layer> make_layer(const std::string& name, const config::Layer& layer,
                                      const Surroundings& around);

/// The layers of a config, wired by name. It takes one tensor for each feature, and gives the last
/// layer's output. In a language model, each recurrent layer's state is a further input and output.
class Network final : public nn::LayerOf<Network> {
 public:
  /// Builds every layer by passing `empty_batch` through it. A layer that does not fit its inputs,
  /// or the loss, is an InputError that points into the config.
  Network(const config::LoadedJob& config, const data::Summary& summary,
          const data::Batch& empty_batch);

  Tensors forward(const Tensors& inputs) override;

  /// (inputs..., a batch's targets...) -> (the sum of the losses, each label's loss, carried
  /// states...)
  Tensors losses(const Tensors& inputs_and_targets);

  /// What each layer gave for the empty batch.
  const Specs& output_specs() const { return output_specs_; }

  /// Of the layers whose state is carried, in order.
  const std::vector<std::string>& carrier_names() const { return carrier_names_; }
  const std::vector<int64_t>& carried_widths() const { return carried_widths_; }

 private:
  struct Stage {
    ChildSlot layer;
    /// Indices into the features, followed by the outputs of the stages before.
    std::vector<size_t> inputs;
    bool carries_state = false;

    Tensors inputs_among(const Tensors& values) const;
  };

  size_t feature_count_;
  config::Task task_;
  bool is_weighted_;
  /// If so, `forward` may be given the labels too. The last layer then gives the losses, without
  /// ever holding all logits. Such a model carries no state.
  bool takes_labels_ = false;
  std::vector<Stage> stages_;
  Specs output_specs_;
  std::vector<std::string> carrier_names_;
  std::vector<int64_t> carried_widths_;
};

}  // namespace lockstep::job
