#pragma once

#include <memory>
#include <string>
#include <vector>

#include "trainer/data/line_reader.h"

struct csv_parser;

namespace lockstep::data {

struct Record {
  /// One for each column.
  std::vector<std::string> cells;
  /// Where the record starts.
  int64_t line = 0;
};

/// Streams a table with a header row: tab-separated if its name says .tsv, else comma-separated.
/// A malformed record is an InputError with the file and line.
class CsvReader {
 public:
  explicit CsvReader(const std::string& path);
  ~CsvReader();

  /// The index of a column. Case matters only between columns that differ in nothing else.
  size_t find_column(const std::string& name) const;

  /// Skips rows whose cells are all empty. Returns false at the end.
  bool next(Record& record);

 private:
  bool read_row(Record& record);
  bool read_filled_row(Record& record);

  LineReader lines_;
  std::unique_ptr<csv_parser> parser_;
  Record header_;
};

}  // namespace lockstep::data
