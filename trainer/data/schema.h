#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "config/task.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/formats/row_reader.h"
#include "trainer/data/tokenizer.h"

namespace lockstep::data {

/// In a language model's stream, the token after each row.
inline constexpr std::string_view kEndOfRow = "<eos>";
/// What prepared corpora put in the place of rare words. A language model gives it the id 0, which
/// stands for every token outside the vocabulary.
inline constexpr std::string_view kUnknownToken = "<unk>";

/// A row, and the numbers that it spells.
struct Example {
  Row row;
  /// Those of all features, one after another. NaN where one is missing.
  std::vector<double> numbers;
  /// The label, for regression.
  float target = 0;
  bool is_for_validation = false;
};

/// With kIgnored the label's column may be missing.
enum class Labels { kRequired, kIgnored };

/// How many numbers a feature has in each example. 0 for another kind.
int64_t number_count(const config::Feature& feature);

/// What the columns of a row mean to a job. Any number of threads may use one.
class Schema {
 public:
  /// Of one text feature, before n-grams. A language model has no such limit.
  static constexpr size_t kMostTokens = 1'000'000;

  /// `job` must outlive it.
  Schema(const config::Job& job, Labels labels);

  const config::Data& settings() const { return job_->data(); }
  config::Task task() const { return task_; }
  bool has_label() const { return has_label_; }
  /// What to ask a RowReader for. More columns may follow these.
  const std::vector<std::string>& columns() const { return columns_; }

  /// Reads the numbers of the example's row. A bad number or label, or a text of too many tokens,
  /// becomes the row's problem.
  void interpret(Example& example) const;

  /// The rest needs a sound example. The label is empty if there is none.
  std::string_view label(const Example& example) const;
  std::span<const Cell> cells(const Example& example, int feature) const;
  std::span<const double> numbers(const Example& example, int feature) const;
  /// Visits the tokens of a text feature, and then its n-grams.
  void for_each_token(const Example& example, int feature,
                      const std::function<void(std::string_view)>& visit) const;
  /// Chains onto `seed` a hash of the cells that the job reads.
  uint64_t fingerprint(const Example& example, uint64_t seed) const;

 private:
  /// Visits tokens, without n-grams, for as long as `visit` wants them.
  void split(const Example& example, int feature, const TokenVisitor& visit) const;
  bool has_too_many_tokens(const Example& example, int feature) const;
  void read_label(Example& example) const;
  void read_numbers(const Cell& cell, size_t count, std::vector<double>& numbers) const;

  const config::Job* job_;
  config::Task task_;
  bool has_label_;
  /// The label's, and then those of each feature.
  std::vector<std::string> columns_;
  /// Where each feature starts, and where the last one ends.
  std::vector<size_t> first_column_;
  std::vector<size_t> first_number_ = {0};
};

}  // namespace lockstep::data
