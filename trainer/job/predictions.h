#pragma once

#include <vector>

#include "config/task.h"
#include "trainer/data/summary.h"
#include "trainer/job/predictor.h"

namespace lockstep::job {

/// What a model says of one row.
struct Prediction {
  /// The likeliest class, or the likeliest token to follow the row. Unused in regression.
  int32_t choice = 0;
  /// Its probability; for a binary label that of the positive one; for regression the value.
  float score = 0;
  /// For regression: the value, with the digits that a float would lose beside a large mean.
  double value = 0;
  /// Of every class or token, if asked for.
  std::vector<float> probabilities;
  /// For a language model: that of all the row's tokens, and of its ending there.
  double log_probability = 0;
  /// If not, the model has overflowed, and the rest means nothing.
  bool is_finite = true;
};

/// What to say of a row then.
inline constexpr std::string_view kNotFinite =
    "the model's score is not finite; a number in the row may be too large for it";

/// `summary` is the model's.
std::vector<Prediction> predict_examples(const Predictor& model, config::Task task,
                                         const data::Summary& summary, const data::Batch& batch,
                                         bool all_probabilities);

/// For a language model. Each run is one row, with the token that ends it.
std::vector<Prediction> predict_runs(const Predictor& model, const data::Summary& summary,
                                     std::span<const data::TokenRun> runs, bool all_probabilities);

}  // namespace lockstep::job
