#pragma once

#include <functional>
#include <string>
#include <vector>

#include "config/job.pb.h"
#include "trainer/data/csv_reader.h"

namespace lockstep::data {

/// With kIgnored the label's column may be missing, and rows whose cells are all empty count.
enum class Labels { kRequired, kIgnored };

/// Streams the rows of a file as the config sees them: a label, and the text of each feature.
class ExampleReader {
 public:
  /// `settings` must outlive the reader. "-" is stdin, in the format of the training file.
  ExampleReader(const config::Data& settings, const std::string& path, Labels labels);

  /// Returns false at the end. A row without a required label is an InputError.
  bool next();

  const std::string& path() const { return table_.path(); }
  size_t find_column(const std::string& name) const { return table_.find_column(name); }
  const std::string& cell(size_t column) const { return record_.cells[column]; }
  int64_t line() const { return record_.line; }
  std::string_view label() const;
  /// A feature's tokens, n-grams included. They are valid until the next call.
  const std::vector<std::string>& tokens(int feature);
  bool is_empty(int feature) const;
  /// Chains onto `seed` a hash of the cells that this row contributes.
  uint64_t fingerprint(uint64_t seed) const;

 private:
  const config::Data* settings_;

  CsvReader table_;
  std::optional<size_t> label_column_;
  std::vector<std::vector<size_t>> feature_columns_;
  Record record_;
  std::vector<std::string> tokens_;
};

}  // namespace lockstep::data
