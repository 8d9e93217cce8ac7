#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "config/task.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/formats/row_reader.h"
#include "trainer/data/subword_feature.h"
#include "trainer/data/tokenizer.h"

namespace lockstep::data {

/// In a language model's stream of words, the token after each row.
inline constexpr std::string_view kEndOfRow = "<eos>";
/// What prepared corpora put in the place of rare words. A language model gives it the id 0, and
/// reads every word outside the vocabulary as it.
inline constexpr std::string_view kUnknownToken = "<unk>";

/// A row, and the numbers that it spells.
struct Example {
  Row row;
  /// Those of all features, one after another. NaN where one is missing.
  std::vector<double> numbers;
  /// The label, for regression.
  double target = 0;
  /// From the column `data.weight`, if that was read.
  double weight = 1;
  bool is_for_validation = false;
};

/// One value of an `ids` feature.
struct Id {
  /// Which of the feature's columns it is in.
  size_t column = 0;
  uint64_t hash = 0;
  float weight = 1;
  /// What was hashed. It lasts for the visit.
  std::string_view value;
};

/// kIgnored is for prediction. The label's column may then be missing.
enum class Labels { kRequired, kIgnored };

/// How many numbers a feature has in each example. 0 for another kind.
int64_t number_count(const config::Feature& feature);

/// What the columns of a row mean to a job. Any number of threads may use one.
class Schema {
 public:
  /// Of one text feature, before n-grams. A language model has no such limit.
  static constexpr size_t kMostTokens = 1'000'000;

  /// `job` must outlive it. Without `vocabularies`, it has no `subwords`.
  Schema(const config::Job& job, Labels labels, const Vocabularies& vocabularies = {});

  /// For training rows: the same, with a last column for `data.weight` if the job has that.
  Schema with_weights() const;

  const config::Job& job() const { return *job_; }
  const config::Data& settings() const { return job_->data(); }
  config::Task task() const { return task_; }
  bool has_label() const { return has_label_; }
  /// Whether each row is a text for a verbatim language model to continue.
  bool has_prompts() const { return has_prompts_; }
  /// Null unless the feature has a `tokenizer_file`.
  const SubwordFeature* subwords(int feature) const { return subwords_[feature].get(); }
  /// What to ask a RowReader for. More columns may follow these.
  const std::vector<std::string>& columns() const { return columns_; }

  /// Reads the lists, numbers and dates of the example's row. A bad number or label, or a text of
  /// too many tokens, becomes the row's problem. An AmbiguousCell is thrown, with its column.
  void interpret(Example& example) const;

  /// The rest needs a sound example. The label is empty if there is none, and the first of a list.
  std::string_view label(const Example& example) const;
  /// All of them, where they are a list.
  std::span<const std::string> labels(const Example& example) const;
  /// In tagging, those of a feature. All features have equally many.
  const Cell& words(const Example& example, int feature) const {
    return cells(example, feature)[0];
  }
  std::span<const Cell> cells(const Example& example, int feature) const;
  std::span<const double> numbers(const Example& example, int feature) const;
  /// All values of a text feature, with a space between them. It may be a view of `buffer`.
  std::string_view text(const Example& example, int feature, std::string& buffer) const;
  /// Visits the words or characters of a text feature, and then its n-grams.
  void for_each_token(const Example& example, int feature,
                      const std::function<void(std::string_view)>& visit) const;
  /// In tagging: visits a word as one token, and then its character n-grams.
  void for_each_token_of(std::string_view word, int feature,
                         const std::function<void(std::string_view)>& visit) const;
  /// Visits the values of an `ids` feature, column by column.
  void for_each_id(const Example& example, int feature,
                   const std::function<void(const Id&)>& visit) const;

  /// What stands for an id in the feature's vocabulary: its value, or where columns have ids of
  /// their own, such as `user=17`.
  std::string token_of(const Id& id, int feature) const;

  /// Appends a hash of each cell of the label and the features. Fingerprints are made of these, so
  /// they can never change.
  void hash_cells(const Example& example, std::vector<uint64_t>& hashes) const;

 private:
  /// Visits a cell's tokens, without n-grams, for as long as `visit` wants them.
  void split(const Cell& cell, int feature, const TokenVisitor& visit) const;
  /// How many tokens a cell has, or `most` if it has more.
  int64_t count_tokens(const Cell& cell, int feature, int64_t most) const;
  /// How many tokens each column may keep, of `max_tokens`.
  std::vector<int64_t> share_tokens(const Example& example, int feature) const;
  bool has_too_many_tokens(const Example& example, int feature) const;
  void read_label(Example& example) const;
  /// Returns whether the cell had spelt a list.
  bool read_list(Cell& cell, std::optional<Cell> (&parse)(std::string_view)) const;
  void read_words(Example& example, int feature) const;
  double read_weight(const Cell& cell) const;
  void read_cell(size_t column, const config::Feature& feature, Cell& cell,
                 std::vector<double>& numbers) const;
  void read_numbers(const Cell& cell, size_t count, std::vector<double>& numbers) const;
  void read_moment(const Cell& cell, std::vector<double>& numbers) const;

  const config::Job* job_;
  config::Task task_;
  bool has_label_;
  bool has_prompts_;
  bool has_weight_ = false;
  /// For each feature.
  std::vector<std::shared_ptr<const SubwordFeature>> subwords_;
  /// The label's, and then those of each feature.
  std::vector<std::string> columns_;
  /// For each of those, the seed of its ids' hashes.
  std::vector<uint64_t> salts_;
  /// Likewise, whether each byte of it counts, so that it is neither trimmed nor read as a list.
  std::vector<bool> is_verbatim_;
  /// Where each feature starts, and where the last one ends.
  std::vector<size_t> first_column_;
  std::vector<size_t> first_number_ = {0};
};

}  // namespace lockstep::data
