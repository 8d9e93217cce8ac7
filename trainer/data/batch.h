#pragma once

#include <span>
#include <vector>

#include "config/job.pb.h"
#include "trainer/data/sampler.h"
#include "trainer/tensor/tensor.h"

namespace lockstep::data {

struct Batch {
  /// One for each feature, in the config's order. Weighted ids have two words in a row: see
  /// UnpackIds.
  Tensors features;
  /// I32 for classes and tokens, F32 for a binary label or a regression's target.
  /// A label that training has not seen is negative, and a hash of that label.
  Tensor labels;
  /// For a language model: the rows whose label is 0 in the place of kUnknownWord, in order.
  std::vector<int32_t> unknown_words;
};

/// Stands for the id of a label that training has not seen.
inline constexpr int32_t kUnknownLabel = -1;
/// In a language model's stream, a word outside the vocabulary.
inline constexpr int32_t kUnknownWord = -1;

/// Tokens for a language model to predict, and the one that comes before them.
struct TokenRun {
  int32_t before = 0;
  std::span<const int32_t> tokens;

  TokenRun part(Range range) const;
};

/// One sequence for each run: its tokens are the labels, and the token before each is the feature.
Batch batch_of_runs(std::span<const TokenRun> runs, Device device);

/// The batch of the records that start at these words; record.h has their layout. There may be
/// none. Not for language models.
Batch batch_of_records(const config::Job& job, std::vector<const int32_t*> records, Device device);

}  // namespace lockstep::data
