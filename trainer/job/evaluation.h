#pragma once

#include "base/group.h"
#include "base/run_status.h"
#include "trainer/data/dataset.h"
#include "trainer/nn/layer.h"

namespace lockstep::job {

struct Evaluation {
  int64_t examples = 0;
  /// loss, accuracy and macro_f1.
  Metrics metrics;
};

/// Scores every row once, and leaves the model out of training mode. Collective. Batches are cut,
/// and their results added, without regard to the number of ranks, so that never changes a bit.
Evaluation evaluate(Group& group, nn::Layer& model, const data::Dataset& rows, int64_t classes,
                    Device device);

}  // namespace lockstep::job
