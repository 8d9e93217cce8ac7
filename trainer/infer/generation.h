#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "trainer/infer/trained_model.h"

namespace lockstep::job {

/// How a token is drawn. The three act in this order, as in `transformers`.
struct Sampling {
  /// Divides the logits. 0 takes the likeliest token.
  double temperature = 1;
  /// Keeps so many of the likeliest tokens. 0 keeps all.
  int64_t top_k = 0;
  /// Keeps the fewest of the likeliest tokens whose probabilities add up to this.
  double top_p = 1;
  uint64_t seed = 1;
};

/// Throws an InputError for a setting out of range, whose name it writes after `prefix`.
void check_generation(int64_t most_tokens, const Sampling& sampling, std::string_view prefix);

/// The `index`th token of a continuation. A logit of minus infinity rules its token out; at least
/// one must be finite, and none NaN.
int32_t draw_token(std::span<const float> logits, const Sampling& sampling, int64_t index);

/// Continues `prompt` by up to `most_tokens`, or until the model ends the text. `write` gets the
/// continuation piece by piece, as valid UTF-8. Returns how many tokens it has.
int64_t generate(const TrainedModel& model, std::string_view prompt, int64_t most_tokens,
                 const Sampling& sampling, const std::function<void(std::string_view)>& write);

}  // namespace lockstep::job
