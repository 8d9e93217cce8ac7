#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/manifest.h"
#include "trainer/data/formats/row_parser.h"
#include "trainer/data/formats/token_file.h"
#include "trainer/data/record.h"
#include "trainer/data/scan.h"
#include "trainer/data/schema.h"
#include "trainer/data/summary.h"
#include "trainer/infer/predictor.h"

// The input of `trainer eval` and `trainer predict`: how it is read, and its rows as records.

namespace lockstep::job {

/// A file, a glob, or "-" for stdin.
struct InputFile {
  std::string path;
  /// Such as "data.delimiter=;", where it is to be read otherwise than the training file was.
  std::vector<std::string> overrides;
};

/// The stream of an input that is to be read as TOKENS: because the user says so, or because the
/// model was trained on such files and this is no text. Throws an InputError if it cannot be.
std::optional<data::TokenStream> open_as_tokens(const checkpoint::Manifest& model,
                                                const InputFile& input);

/// How a trained model's input is read: as the user says, or else as the input itself shows, or
/// else as the training file was.
class InputLayout {
 public:
  /// `model` must outlive it. Throws an InputError for an override that is not about reading.
  InputLayout(const checkpoint::Manifest& model, InputFile input, data::Labels labels);

  /// The model's own settings, but for how this input is read.
  const config::Job& job() const { return job_; }

  /// Settles what depends on the first lines, and takes none of them. Throws an InputError if they
  /// can be read in two ways.
  void adapt(data::ReadRequest& request, data::LineReader& lines);

  /// Whether the input may have the other decimal mark, so that 1.234 cannot be read.
  bool doubts_decimal_mark() const { return doubts_decimal_mark_; }

  /// To append to a reader's error: the setting that the model's own data would have been read
  /// with. May be empty.
  std::string advice_on(std::string_view error, bool has_begun) const;

 private:
  void apply_overrides(data::Labels labels);
  bool is_given(std::string_view path) const;
  config::Data::Format choose_format(data::LineReader& lines, bool needs_labels) const;
  /// For a tagger: CONLL if each line is a word, and TEXT if each is a sentence.
  config::Data::Format words_or_sentences(data::LineReader& lines) const;
  bool starts_with_header(data::LineReader& lines) const;
  bool lines_have_labels(data::LineReader& lines) const;
  void doubt_decimal_mark(data::LineReader& lines);

  const data::Summary& summary_;
  /// With TEXT in the place of TOKENS.
  config::Data trained_;
  InputFile input_;
  /// Whether all its parts are files of `data.train`, and whether of that or `data.valid`.
  bool is_training_file_;
  bool is_own_file_;
  config::Job job_;
  bool doubts_decimal_mark_ = false;
};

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
  /// In tagging, the words of each row.
  const std::vector<data::Cell>& sentences() const { return sentences_; }
  /// For the user, once all rows are added: how many were cut short.
  std::vector<std::string> warnings() const;
  /// For a language model: each row by itself as `predict_runs` takes it, and all as one stream.
  std::vector<data::TokenRun> runs() const;
  data::TokenRun stream() const { return {token_before_, words_}; }

  void clear();
  /// Clears, and cuts batches as at the start of an input.
  void restart();
  /// For a reader of the stream alone: lets go of its first tokens.
  void drop_tokens(int64_t count);

 private:
  const config::Job& job_;
  const data::Schema& schema_;
  data::Encoder encoder_;
  data::Classes classes_;
  int64_t outputs_;
  BatchCutter cutter_;
  bool is_full_ = false;
  int32_t end_of_row_;
  int32_t token_before_;
  /// Until a verbatim stream has had its first token.
  bool lacks_token_before_;
  int64_t rows_added_ = 0;
  int64_t rows_cut_ = 0;
  std::vector<int32_t> words_;
  std::vector<int64_t> starts_ = {0};
  std::vector<data::Cell> sentences_;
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
  /// For the user, once all rows are read.
  std::vector<std::string> warnings() const;

 private:
  void refuse_two_readings() const;

  InputLayout layout_;
  data::Schema schema_;
  EncodedRows held_;
  std::unique_ptr<data::ExampleReader> reader_;
  data::Example example_;
};

}  // namespace lockstep::job
