#pragma once

#include <array>
#include <span>
#include <vector>

#include "checkpoint/manifest.pb.h"
#include "config/job.pb.h"
#include "trainer/data/sampler.h"
#include "trainer/tensor/tensor.h"

namespace lockstep::data {

struct Batch {
  /// One for each feature, in the config's order. Weighted ids have two words in a row: see
  /// UnpackIds. Ids are I64 if they are wide.
  Tensors features;
  /// I32 for classes, tags and tokens, F32 for a binary label or a regression's target. A label
  /// that training has not seen is negative, and a hash of that label. For MULTI_LABEL, a row has a
  /// 0 or a 1 for each label.
  Tensor labels;
  /// For a language model: the rows whose label is 0 in the place of kUnknownWord, in order.
  std::vector<int32_t> unknown_words;
  /// In a weighted job, a factor for each number of `labels`.
  Tensor weights;
  /// For MULTI_LABEL: the hashes of the labels that training has not seen, and how many rows have
  /// one.
  std::vector<int32_t> unknown_labels;
  int64_t rows_with_unknown_labels = 0;
  /// For tagging: where each sentence starts among the labels, and where the last one ends.
  std::vector<int32_t> sentence_starts;
  /// For each feature of ids, its tensor's content on the host, where the rows of a sharded table
  /// are asked for.
  std::vector<std::vector<int32_t>> id_words;

  void add_ids(const Spec& spec, std::vector<int32_t> words);
  /// Its sentences, or else its rows of labels.
  int64_t examples() const {
    return sentence_starts.empty() ? labels.rows() : std::ssize(sentence_starts) - 1;
  }
  /// `inputs`, followed by what a loss takes beside the model's output: the labels, and any
  /// weights.
  Tensors with_targets(Tensors inputs) const;
};

/// What a batch needs to know of a job's labels beyond its records.
struct Classes {
  int64_t count = 0;
  /// Empty if they count alike.
  std::vector<float> weights;

  static Classes of(const checkpoint::DataSummary& summary);
};

/// In tagging, the label of a token that starts no word.
inline constexpr int32_t kNoLabel = -1;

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

/// The start of the record of a sentence to tag.
struct SentenceHead {
  using Stored = std::array<int32_t, 3>;

  int32_t words = 0;
  int32_t tokens = 0;
  int32_t windows = 0;
};

/// The batch of the records that start at these words; record.h has their layout. There may be
/// none. Not for language models.
Batch batch_of_records(const config::Job& job, const Classes& classes,
                       std::vector<const int32_t*> records, Device device);

}  // namespace lockstep::data
