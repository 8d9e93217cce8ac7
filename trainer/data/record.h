#pragma once

#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "trainer/data/batch.h"
#include "trainer/data/id_rows.h"
#include "trainer/data/schema.h"
#include "trainer/data/summary.h"

// A record is an example as one run of 32-bit words, so that reading it touches one place in a
// file. It holds the label, and then each feature: numbers as floats, and each sequence of ids
// after its length in words. A weighted id is followed by its weight. A language model's record is
// just its tokens, so its records form the stream.

namespace lockstep::data {

/// Makes records. Any number of threads may use one.
class Encoder {
 public:
  /// The arguments must outlive it.
  Encoder(const Schema& schema, const Summary& summary);

  /// Appends the record of a sound example.
  void encode(const Example& example, std::vector<int32_t>& words) const;

  /// Always true where labels are not classes.
  bool knows_label(const Example& example) const;

 private:
  using Index = std::unordered_map<std::string_view, int32_t>;

  /// Or kUnknownLabel.
  int32_t label_id(const Example& example) const;
  int32_t label_word(const Example& example) const;
  void encode_text(const Example& example, int feature, std::vector<int32_t>& words) const;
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

/// For a language model: the id of kEndOfRow, which is also taken to come before the first row.
int32_t end_of_row_id(const Summary& summary);

}  // namespace lockstep::data
