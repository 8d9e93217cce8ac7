#pragma once

#include "trainer/data/formats/line_reader.h"

struct csv_parser;

namespace lockstep::data {

/// Reads the records of a table with libcsv. A record is one line, or several if a quoted cell
/// holds line breaks.
class CsvReader {
 public:
  static constexpr size_t kMostCells = 1'000'000;

  /// `delimiter` is one character or "::". A reader that `is_trying` it takes a quote for unclosed
  /// much sooner, and does not wait for a pipe to close it.
  CsvReader(LineReader& lines, std::string delimiter, bool is_trying = false);
  ~CsvReader();

  /// Reads the record that starts with `first`, and may go on with the line that is so far `ahead`.
  /// Takes no line. `width` is how many cells a row should have, or 0 if that is unknown. Returns
  /// the record's problem, if it has one.
  std::string_view read(std::string_view first, size_t ahead, size_t width);
  /// Whether a quote was left open, so that it is unknown where the record ends.
  bool is_endless() const { return is_endless_; }

  size_t line_count() const { return line_count_; }
  size_t size() const { return ends_.size(); }
  /// Without the spaces around it, unless they were quoted.
  std::string_view cell(size_t index) const;
  std::vector<std::string> cells() const;
  /// With those spaces, where that is possible. Afterwards the record is gone.
  std::vector<std::string> spaced_cells(std::string_view first);

 private:
  /// libcsv takes a delimiter of one byte, so "::" is replaced by one that UTF-8 never has.
  std::string_view with_mark(std::string_view line);
  /// For a line without quotes, which most are. libcsv would take several times as long.
  void split(std::string_view line);
  void reset();
  /// Returns false where libcsv finds the quoting wrong.
  bool feed(std::string_view line);
  bool is_unquoted_row(std::string_view line, size_t ahead, size_t width) const;

  LineReader& lines_;
  std::string delimiter_;
  char mark_;
  bool is_trying_;
  std::unique_ptr<csv_parser> parser_;
  std::string marked_;
  /// The cells, back to back, and where each ends.
  std::string text_;
  std::vector<size_t> ends_;
  size_t line_count_ = 0;
  bool complete_ = true;
  bool is_endless_ = false;
};

}  // namespace lockstep::data
