#pragma once

#include <functional>
#include <span>
#include <vector>

#include "trainer/compile/program.h"
#include "trainer/data/batch.h"

namespace lockstep::job {

/// No setting changes these, so a model's results are the same wherever they are taken.
inline constexpr int64_t kEvaluationBatch = 256;
inline constexpr int64_t kEvaluationTokens = 512;

/// A model out of training mode, be it live layers or a stored graph.
struct Predictor {
  /// (features..., carried states...) -> (output, carried states...), valid until the next call.
  compile::Function function;
  std::vector<int64_t> carried_widths;
  Device device = Device::kCpu;

  /// The output for a batch of examples.
  Tensor operator()(const data::Batch& batch) const { return function(batch.features)[0]; }

  /// For a language model. Goes through the runs side by side, each from a state of zeros, in
  /// windows of about kEvaluationTokens in all, so the logits of a long run never exist at once.
  /// A large `vocabulary` makes the windows smaller.
  void for_each_window(
      std::span<const data::TokenRun> runs, int64_t vocabulary,
      const std::function<void(const data::Batch&, const Tensor& logits)>& visit) const;
};

}  // namespace lockstep::job
