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

/// A tab if the file's name says .tsv, and otherwise a comma.
char delimiter_for(const std::string& path);

/// Streams a table with a header row.
/// A malformed record is an InputError with the file and line.
class CsvReader {
 public:
  CsvReader(const std::string& path, char delimiter);
  ~CsvReader();

  /// The index of a column. Case matters only between columns that differ in nothing else.
  size_t find_column(const std::string& name) const;

  /// Skips blank lines, and unless asked to keep them, rows whose cells are all empty. Returns
  /// false at the end.
  bool next(Record& record, bool keep_empty_rows = false);

  const std::string& path() const { return lines_.path(); }

 private:
  bool read_row(Record& record);
  bool read_filled_row(Record& record, bool keep_empty_rows);

  LineReader lines_;
  std::unique_ptr<csv_parser> parser_;
  Record header_;
};

}  // namespace lockstep::data
