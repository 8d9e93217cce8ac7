#pragma once

#include <cstdint>

#include "base/run_status.h"

namespace lockstep::job {

struct StepOutcome {
  /// The mean over the global batch, in the label's units.
  double loss = 0;
  double learning_rate = 0;
  /// For a language model, tokens.
  int64_t examples = 0;
};

/// The metrics of the weights after a step.
struct Score {
  int64_t step = 0;
  Metrics metrics;
};

}  // namespace lockstep::job
