#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trainer/data/schema.h"
#include "trainer/data/totals.h"

namespace lockstep::data {

/// Streams the rows of a file as examples, and applies `data.max_bad_rows`. Except for prediction,
/// it leaves out a table's rows of totals.
class ExampleReader {
 public:
  /// `schema` must outlive it. A row's cells end with those of `more_columns`.
  ExampleReader(const Schema& schema, const std::string& path, RowReader::Purpose purpose,
                const std::vector<std::string>& more_columns = {},
                const RowReader::Adapter& adapt = {});

  /// Returns false at the end. A malformed row past the allowed number is an InputError. The others
  /// are skipped, except for prediction, which gets each with its problem.
  bool next(Example& example);

  bool would_wait() const { return rows_.would_wait(); }
  bool awaits_columns() const { return rows_.awaits_columns(); }
  /// How many rows so far were malformed.
  int64_t bad_rows() const { return bad_rows_; }

  config::Data::Format format() const { return rows_.format(); }
  const std::vector<std::string>& parts() const { return rows_.parts(); }
  /// For the user, once all rows are read: how many were left out, and why.
  std::vector<std::string> warnings() const;

 private:
  bool next_row(Row& row);
  bool is_totals(const Example& example);
  void end_table();

  const Schema& schema_;
  RowReader::Purpose purpose_;
  RowReader rows_;
  int64_t bad_rows_ = 0;
  std::string first_problem_;

  bool skips_totals_;
  Totals totals_;
  /// Where the table began that `totals_` has seen.
  int part_ = -1;
  int64_t first_line_ = 0;
  /// Read to learn whether the row before was the last.
  std::optional<Row> ahead_;
  int64_t totals_rows_ = 0;
  std::string first_totals_;
};

}  // namespace lockstep::data
