#pragma once

#include <memory>
#include <vector>

#include "config/load.h"
#include "trainer/data/dataset.h"
#include "trainer/nn/layer.h"

namespace lockstep::job {

/// The layers of a config, wired by name. It takes one tensor for each feature, and gives the last
/// layer's output.
class Model final : public nn::LayerOf<Model> {
 public:
  /// Builds every layer by passing `empty_batch` through it. A layer that does not fit its inputs,
  /// or the loss, is an InputError that points into the config.
  Model(const config::LoadedJob& config, const data::Summary& summary,
        const data::Batch& empty_batch);

  Tensors forward(const Tensors& features) override;

 private:
  struct Stage {
    ChildSlot layer;
    /// Indices into the features, followed by the outputs of the stages before.
    std::vector<size_t> inputs;
  };

  Tensor run(const Stage& stage, const Tensors& values) const;

  std::vector<Stage> stages_;
};

}  // namespace lockstep::job
