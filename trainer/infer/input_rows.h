#pragma once

#include <memory>
#include <vector>
#include "trainer/data/record.h"
#include "trainer/data/scan.h"
#include "trainer/infer/input_layout.h"
#include "trainer/infer/predictor.h"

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

/// The input of a trained model, encoded a few rows at a time.
class InputRows {
 public:
  /// `model` must outlive it. With Labels::kIgnored, rows come as for prediction.
  InputRows(const checkpoint::Manifest& model, const InputFile& input, data::Labels labels,
            const std::vector<std::string>& more_columns = {});
  InputRows(const InputRows&) = delete;
  InputRows& operator=(const InputRows&) = delete;

  /// Reads a row, and holds its record unless it is malformed. Returns null at the end.
  const data::Row* read();

  /// Whether `read` may have to wait for the writer of a pipe.
  bool would_wait() const { return reader_->would_wait(); }
  int64_t max_bad_rows() const { return schema_.settings().max_bad_rows(); }

  const data::ExampleReader& reader() const { return *reader_; }
  /// Of the row that was read last.
  std::string_view label() const { return schema_.label(example_); }

  EncodedRows& held() { return held_; }

 private:
  void refuse_two_readings() const;

  InputLayout layout_;
  data::Schema schema_;
  EncodedRows held_;
  std::unique_ptr<data::ExampleReader> reader_;
  data::Example example_;
};

}  // namespace lockstep::job
