#pragma once

#include <functional>
#include <string>
#include <vector>

#include "config/job.pb.h"
#include "trainer/data/csv_reader.h"

namespace lockstep::data {

/// Streams the rows of a file as the config sees them: a label, and the text of each feature.
class ExampleReader {
 public:
  /// `settings` must outlive the reader.
  ExampleReader(const config::Data& settings, const std::string& path);

  /// Returns false at the end. A row without a label is an InputError.
  bool next();

  int64_t line() const { return record_.line; }
  std::string_view label() const;
  /// A feature's tokens, n-grams included. They are valid until the next call.
  const std::vector<std::string>& tokens(int feature);
  bool is_empty(int feature) const;
  /// Chains onto `seed` a hash of the cells that this row contributes.
  uint64_t fingerprint(uint64_t seed) const;

 private:
  const config::Data* settings_;
  std::string path_;
  CsvReader table_;
  size_t label_column_;
  std::vector<std::vector<size_t>> feature_columns_;
  Record record_;
  std::vector<std::string> tokens_;
};

}  // namespace lockstep::data
