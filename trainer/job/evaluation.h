#pragma once

#include "base/group.h"
#include "base/run_status.h"
#include "trainer/data/dataset.h"
#include "trainer/job/execution.h"
#include "trainer/nn/layer.h"

namespace lockstep::job {

struct Evaluation {
  int64_t examples = 0;
  /// loss, accuracy and macro_f1.
  Metrics metrics;
};

/// (features..., labels) -> (each example's loss, its predicted label), out of training mode.
/// The model must outlive the result.
compile::Function make_scorer(nn::Layer& model, const Execution& execution);

/// Scores every row once. Collective. Batches are cut, and their results added, without regard to
/// the number of ranks, so that never changes a bit.
Evaluation evaluate(Group& group, const compile::Function& scorer, const data::Dataset& rows,
                    int64_t classes, Device device);

}  // namespace lockstep::job
