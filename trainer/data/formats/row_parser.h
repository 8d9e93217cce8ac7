#pragma once

#include <memory>
#include <string>

#include "trainer/data/formats/line_reader.h"
#include "trainer/data/formats/row_reader.h"

namespace re2 {
class RE2;
}

namespace lockstep::data {

/// What a RowReader was asked for.
struct ReadRequest {
  const config::Data* settings;
  /// Never AUTO.
  config::Data::Format format;
  std::string path;
  std::vector<std::string> columns;
  bool is_training;
  /// Whether LINES start with labels, though none is needed.
  bool has_labels = false;
};

/// Makes rows of lines. There is one for each format, and it lasts for one part of an input.
class RowParser {
 public:
  virtual ~RowParser() = default;

  /// Sets the line, the problem and each cell of `row`. Returns false at the end of the part.
  virtual bool next(Row& row) = 0;
  /// How far into the part's stored bytes it has come.
  virtual uint64_t position() const { return lines_.bytes().position(); }
  /// Leaves out the rows up to about `position`.
  virtual void skip_to(uint64_t position) { lines_.skip_to(position); }

 protected:
  RowParser(const ReadRequest& request, LineReader& lines) : request_(request), lines_(lines) {}

  /// Reads `line_`, and gives `row` its number and problem. Returns false at the end.
  bool start_row(Row& row, bool keeps_blank = false) {
    do {
      if (!lines_.next(line_)) return false;
    } while (!keeps_blank && line_.is_blank());
    row.line = line_.number;
    row.problem = line_.problem;
    return true;
  }

  const ReadRequest& request_;
  const config::Data& settings_ = *request_.settings;
  LineReader& lines_;
  Line line_;
};

/// CSV and TSV. Null for an empty part.
std::unique_ptr<RowParser> make_table_parser(const ReadRequest& request, LineReader& lines);
std::unique_ptr<RowParser> make_json_parser(const ReadRequest& request, LineReader& lines,
                                            KeyedCells& cells);
std::unique_ptr<RowParser> make_conll_parser(const ReadRequest& request, LineReader& lines);
/// Null for an empty one of several `parts`.
std::unique_ptr<RowParser> make_parquet_parser(const ReadRequest& request, LineReader& lines,
                                               size_t parts);
/// The other formats, in which a line is a row.
std::unique_ptr<RowParser> make_line_parser(const ReadRequest& request, LineReader& lines,
                                            KeyedCells* slots);

/// `data.label_pattern`, which cuts labels out of words. It takes linear time and a fixed stack,
/// whatever the pattern is.
class LabelPattern {
 public:
  /// An empty pattern takes the whole word. Throws an InputError for an unsound one.
  explicit LabelPattern(const std::string& pattern);

  /// Empty if the pattern finds none.
  std::string label_in(const std::string& word) const;

 private:
  std::shared_ptr<const re2::RE2> regex_;
};

/// Where FASTTEXT's first label starts, or npos. Unless `is_exact`, it may start a cell or a quote.
size_t find_label(std::string_view line, bool is_exact);
/// The index of a LIBSVM pair such as 14:0.3. Empty for any other word.
std::optional<int64_t> index_of_pair(std::string_view word);
/// Takes the first item of a line of SLOTS. Without a delimiter, that is a word.
std::string_view take_item(std::string_view& line, std::string_view delimiter);

/// Keeps the memory of the cell's earlier value.
inline void set_cell(Cell& cell, std::string_view value) {
  cell.resize(1);
  cell[0].clear();
  cell[0] += value;
}

/// Keeps the row's first problem.
inline void add_problem(Row& row, std::string_view problem) {
  if (row.problem.empty()) row.problem = problem;
}

}  // namespace lockstep::data
