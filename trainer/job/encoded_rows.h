#pragma once

#include <vector>

#include "trainer/data/record.h"
#include "trainer/job/batch_cutter.h"

namespace lockstep::job {

/// A few rows as records, on their way into a trained model.
class EncodedRows {
 public:
  /// The arguments must outlive it.
  EncodedRows(const config::Job& job, const data::Schema& schema, const data::Summary& summary);

  /// Takes a sound example.
  void add(const data::Example& example);
  /// Whether the rows make a batch, which should be used and cleared before another is added.
  bool is_full() const { return is_full_; }

  int64_t count() const { return std::ssize(starts_) - 1; }
  data::Batch batch(Device device) const;
  /// For a language model: each row by itself, and all as one stream.
  std::vector<data::TokenRun> runs() const;
  data::TokenRun stream() const { return {token_before_, words_}; }

  void clear();
  /// Clears, and cuts batches as at the start of an input.
  void restart();
  /// For a reader of the stream alone: lets go of its first tokens.
  void drop_tokens(int64_t count);

 private:
  const config::Job& job_;
  data::Encoder encoder_;
  int64_t outputs_;
  BatchCutter cutter_;
  bool is_full_ = false;
  int32_t end_of_row_;
  int32_t token_before_;
  std::vector<int32_t> words_;
  std::vector<int64_t> starts_ = {0};
};

}  // namespace lockstep::job
