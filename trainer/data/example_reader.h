#pragma once

#include <string>
#include <vector>

#include "trainer/data/schema.h"

namespace lockstep::data {

/// Streams the rows of a file as examples, and applies `data.max_bad_rows`.
class ExampleReader {
 public:
  /// `schema` must outlive it. A row's cells end with those of `more_columns`.
  ExampleReader(const Schema& schema, const std::string& path, RowReader::Purpose purpose,
                const std::vector<std::string>& more_columns = {});

  /// Returns false at the end. A malformed row past the allowed number is an InputError. The others
  /// are skipped, except for prediction, which gets each with its problem.
  bool next(Example& example);

  config::Data::Format format() const { return rows_.format(); }
  const std::vector<std::string>& parts() const { return rows_.parts(); }
  /// For the user, once all rows are read: what was guessed, and how many were malformed.
  std::vector<std::string> warnings() const;

 private:
  const Schema& schema_;
  RowReader::Purpose purpose_;
  RowReader rows_;
  int64_t bad_rows_ = 0;
  std::string first_problem_;
};

}  // namespace lockstep::data
