#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "config/job.pb.h"
#include "trainer/data/batch.h"
#include "trainer/data/checked_file.h"
#include "trainer/data/formats/token_file.h"

// Encoded rows in the cache, and the batches that training draws from them.

namespace lockstep::data {

/// A copy of part of a language model's stream.
struct TokenBuffer {
  /// Starts with the token before that part.
  std::vector<int32_t> words;

  TokenRun run() const { return {words[0], std::span(words).subspan(1)}; }
};

/// The training or the validation rows of a job, as records in the cache, or as files of TOKENS, in
/// which each token is an example. Whatever reads them throws a RuntimeError if they are damaged.
class Dataset {
 public:
  /// Where a record starts, and where its row was.
  struct IndexEntry {
    int64_t first_word;
    int64_t line : 40;
    int64_t part : 24;
  };

  /// `job` must outlive it. `end_of_row` matters to a language model alone.
  Dataset(const config::Job& job, Classes classes, CheckedFile records, CheckedFile index,
          std::vector<std::string> parts, int32_t end_of_row)
      : job_(&job),
        classes_(std::move(classes)),
        records_(std::move(records)),
        index_(std::move(index)),
        parts_(std::move(parts)),
        end_of_row_(end_of_row) {}

  /// For TOKENS, whose ids must be below `id_count`.
  Dataset(const config::Job& job, std::shared_ptr<const TokenStream> ready, int32_t id_count)
      : job_(&job), ready_(std::move(ready)), id_count_(id_count) {}

  int64_t size() const {
    return ready_ ? ready_->size() : static_cast<int64_t>(index_.size() / sizeof(IndexEntry));
  }
  /// The file and line of an example, such as "train.csv:12".
  std::string origin(int64_t example) const;
  /// How many words an example's record has.
  int64_t record_size(int64_t example) const;

  /// For tagging.
  SentenceHead sentence_size(int64_t example) const;

  /// Not for a language model. `examples` may be empty.
  Batch batch(std::span<const int64_t> examples, Device device) const;

  /// For a language model, whose rows' tokens are one stream.
  int64_t stream_length() const { return ready_ ? ready_->size() : word_count(); }
  /// These three number the tokens that are predicted, which the first of a verbatim stream is not.
  /// `range` is cut off at their end.
  int64_t token_count() const;
  TokenBuffer tokens(Range range) const;
  int64_t example_of_token(int64_t token) const;

  /// Keeps these tokens out of evaluations. The ranges must be in order.
  void leave_out(std::vector<Range> tokens) { left_out_ = std::move(tokens); }
  /// Whether each of these tokens is kept out. Empty if none is.
  std::vector<bool> left_out(Range tokens) const;

 private:
  int64_t word_count() const { return static_cast<int64_t>(records_.size() / sizeof(int32_t)); }
  IndexEntry index_entry(int64_t example) const;
  /// Finds the words of an example's record. Returns false if the index is damaged.
  bool try_locate(int64_t example, Range& words) const noexcept;
  std::vector<Range> locate(std::span<const int64_t> examples) const;

  const config::Job* job_;
  Classes classes_;
  CheckedFile records_;
  CheckedFile index_;
  std::vector<std::string> parts_;
  int32_t end_of_row_ = 0;
  std::shared_ptr<const TokenStream> ready_;
  int32_t id_count_ = 0;
  std::vector<Range> left_out_;
};

struct Splits {
  Dataset train;
  std::optional<Dataset> valid;
};

/// What each step of training is given. A global batch depends on its position alone, and has
/// *rows*, which pieces divide among them: shuffled examples, or the windows of a language model.
class Feed {
 public:
  /// The arguments must outlive the result.
  static std::unique_ptr<Feed> of(const config::Job& job, const Dataset& rows);
  virtual ~Feed() = default;

  virtual const Pace& pace() const = 0;
  /// Of the global batch at `position`: its rows, and its labels, over which the loss is a mean.
  virtual int64_t row_count(Position position) const = 0;
  virtual int64_t label_count(Position position) const = 0;

  /// Some of its rows, or none.
  virtual Batch batch(Position position, Range rows, Device device) const = 0;
  /// The example behind each label of that batch.
  virtual std::vector<int64_t> examples(Position position, Range rows) const = 0;
};

/// That of the job's feed over so many examples, or for a language model, a stream so long.
Pace pace_of(const config::Job& job, int64_t size);

}  // namespace lockstep::data
