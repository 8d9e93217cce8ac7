#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "checkpoint/manifest.pb.h"
#include "trainer/data/batch.h"
#include "trainer/data/key_table.h"
#include "trainer/data/schema.h"
#include "trainer/data/summary.h"

// Encoding examples as records.
//
// A record is an example as one run of 32-bit words, so that reading it touches one place in a
// file. It holds the label, and then each feature: numbers as floats, and each sequence of ids
// after its length in words. A weighted id is followed by its weight, and a wide one by its upper
// half. A language model's record is
// just its tokens, so its records form the stream. That of a prompt has at least one. Several
// labels follow their count, and with `data.weight` the row's weight follows its labels.
//
// A sentence to tag has a SentenceHead, which counts its *windows*, and then each window's labels
// after their count, one for each token. Windows are what the model sees as sequences: there are
// several only if the sentence exceeds `max_tokens`. Of a word's pieces, the first has its label.
// Each feature follows as an id for each token, or with `char_ngrams`, as a sequence for each.
//
// A hashed id's row of the table is its hash modulo the table's height. Among only a thousand
// categories some would share one, and no model could tell those apart. So if a feature has few
// ids, all but one of those that collide are *moved* to rows that no other has.

namespace lockstep::data {

/// The hashes of a feature's ids in some training rows, for as long as they are few.
class IdStats {
 public:
  static constexpr size_t kMostIds = 65'536;

  /// `row` tells the examples of this object apart, and is not negative.
  void add(uint64_t hash, int32_t row);
  /// Takes in the ids of other examples.
  void merge(const IdStats& other);

  bool has_few() const { return ids_.size() <= kMostIds; }

  /// An id of a single example stays where it is, so that a model holds no hash of one.
  void move_collisions(int64_t buckets, checkpoint::DataSummary::Vocabulary& moved) const;

 private:
  static constexpr int32_t kSeveralRows = -1;

  /// For each hash, the one example that has it.
  KeyTable ids_;
};

/// Finds the row of an id. Any number of threads may use one.
class IdRows {
 public:
  IdRows(int64_t buckets, const checkpoint::DataSummary::Vocabulary& moved);

  int64_t operator()(uint64_t hash) const {
    const int32_t* row = moved_.size() == 0 ? nullptr : moved_.find(hash);
    return row != nullptr ? *row : static_cast<int64_t>(hash % buckets_);
  }

 private:
  int64_t buckets_;
  KeyTable moved_;
};

/// Makes records. Any number of threads may use one.
class Encoder {
 public:
  /// The arguments must outlive it, and `schema` must have the summary's vocabularies.
  Encoder(const Schema& schema, const Summary& summary);

  /// Appends the record of a sound example. Returns whether `max_tokens` has cut its subwords.
  bool encode(const Example& example, std::vector<int32_t>& words) const;

  /// Of a word or a character.
  int32_t token_id(int feature, std::string_view token) const;

  /// The first of its labels that the model lacks, if they are classes and there is one.
  std::optional<std::string_view> unknown_label(const Example& example) const;
  bool knows_a_label_of(const Example& example) const;

 private:
  using Index = std::unordered_map<std::string_view, int32_t>;

  /// Or kUnknownLabel.
  int32_t label_id(std::string_view label) const;
  int32_t label_word(std::string_view label) const;
  void encode_labels(const Example& example, std::vector<int32_t>& words) const;
  void encode_weight(const Example& example, std::vector<int32_t>& words) const;
  void encode_sentence(const Example& example, std::vector<int32_t>& record) const;
  /// Appends the ids of a word of a sentence.
  void encode_word(std::string_view word, int feature, std::vector<int32_t>& ids) const;
  bool encode_text(const Example& example, int feature, std::vector<int32_t>& words) const;
  void encode_ids(const Example& example, int feature, std::vector<int32_t>& words) const;
  void encode_numbers(const Example& example, int feature, std::vector<int32_t>& words) const;

  const Schema& schema_;
  const Summary& summary_;
  Index label_ids_;
  /// For other spellings.
  std::unordered_map<std::string, int32_t> label_ids_by_key_;
  /// For each feature, its vocabulary, and the rows of its ids.
  std::vector<Index> token_ids_;
  std::vector<IdRows> id_rows_;
};

/// Appends the ids that a row adds to a stream of subwords, or that it has as a prompt.
void encode_subword_stream(const Schema& schema, const Example& example, std::vector<int32_t>& ids);

/// Throws an InputError for a model that knows its tokens only as ids.
void check_reads_text(const config::Data& settings, const Summary& summary);

/// The warning for so many rows that `Encoder::encode` has cut.
std::string describe_cut_rows(int64_t cut, int64_t rows);

/// For a language model of words: the id of kEndOfRow, which is also taken to come before the first
/// row.
int32_t end_of_row_id(const Summary& summary);

}  // namespace lockstep::data
