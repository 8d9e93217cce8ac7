#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "checkpoint/manifest.pb.h"
#include "config/load.h"
#include "trainer/data/subwords/subword_tokenizer.h"

// A text feature that has a `tokenizer_file`.

namespace lockstep::data {

using Vocabulary = checkpoint::DataSummary::Vocabulary;
/// One for each feature.
using Vocabularies = google::protobuf::RepeatedPtrField<Vocabulary>;

/// Vocabularies that hold the content of each `tokenizer_file`, and are otherwise empty. A run that
/// goes on from `stored`, which may be null, has the copies there, and reads a file only if its
/// path is another. Throws an InputError if that cannot be read, or differs from the copy.
Vocabularies read_tokenizer_files(const config::LoadedJob& config,
                                  const checkpoint::Manifest* stored = nullptr);

/// A tokenizer under a feature's settings. Any number of threads may use one.
class SubwordFeature {
 public:
  /// Throws an InputError if the tokenizer is unsound, or does not fit the settings.
  SubwordFeature(const config::Data& settings, int feature, const Vocabulary& vocabulary);

  const SubwordTokenizer& tokenizer() const { return tokenizer_; }
  /// With those that only pad the table.
  int32_t id_count() const { return id_count_; }
  /// The settings' own, or else the tokenizer's usual one, if it has one.
  const std::vector<int32_t>& end_ids() const { return end_ids_; }

  /// Appends the ids of an example's text, between the tokenizer's prefix and suffix. Returns
  /// whether the text was cut for all of that to fit in `max_tokens`.
  bool encode_example(std::string_view text, std::vector<int32_t>& ids) const;
  /// Appends the pieces that a word has within a sentence: at least one, and no more than fit in
  /// `max_tokens`.
  void encode_word(std::string_view word, std::vector<int32_t>& ids) const;
  /// Appends the ids of a document of a stream, and the end id. Throws an InputError without one.
  void encode_document(std::string_view text, std::vector<int32_t>& ids) const;
  /// The ids of a text for a language model to continue, after the tokenizer's prefix. If there are
  /// none, the end id or else a newline stands in.
  std::vector<int32_t> encode_prompt(std::string_view text) const;

 private:
  SubwordTokenizer tokenizer_;
  int32_t id_count_;
  std::vector<int32_t> end_ids_;
  /// What `max_tokens` leaves for the text.
  std::optional<size_t> room_;
  /// What to put before a word: a space, unless the tokenizer starts each text with one.
  std::string_view word_lead_;
};

}  // namespace lockstep::data
