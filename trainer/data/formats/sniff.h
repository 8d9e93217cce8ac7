#pragma once

#include <functional>

#include "trainer/data/formats/column_names.h"
#include "trainer/data/formats/row_parser.h"

// Finds a file's format, and a table's delimiter and header, for `init` and for jobs. A job knows
// the names of its columns, so it looks no further into a pipe than the line that has them.
namespace lockstep::data {

/// AUTO if the name's ending shows none.
config::Data::Format format_of_name(const std::string& path);
/// `settings.format`, or else what the first lines show, or else the name. May be AUTO.
config::Data::Format evident_format(const config::Data& settings, LineReader& lines);
/// The same, but where that is AUTO, a header has to name the job's columns.
config::Data::Format detect_format(const config::Data& settings, LineReader& lines);
config::Data::Format detect_format(const config::Data& settings, const std::string& path);
/// The first part of `path` that has text, or else the last.
std::unique_ptr<LineReader> open_telling_part(const config::Data& settings,
                                              const std::string& path);

/// Throws an InputError if `assignment`, such as "data.delimiter=;", gives a value to a setting
/// that files of this format have no use for.
void refuse_if_unused(const std::string& assignment, config::Data::Format format);

/// `data.delimiter`, or empty. Throws an InputError if it is unfit.
std::string chosen_delimiter(const config::Data& settings);
/// Whether a job finds it without being told.
bool is_usual_delimiter(const std::string& delimiter);

/// One or more lines that lie ahead, as a delimiter splits them.
struct Record {
  std::string delimiter;
  size_t ahead = 0;
  size_t line_count = 1;
  /// None if it has a problem.
  std::vector<std::string> cells;
  std::string_view problem;
  /// How many cells are not empty, and how many there are up to the last such.
  size_t filled = 0;
  size_t used = 0;
};

/// What the caller makes of a cell.
enum class CellKind { kGap, kNumber, kColumnName, kOther };
using CellJudge = std::function<CellKind(const std::string&)>;

/// The start of a file under the delimiter that gives it the most regular shape.
struct Table {
  /// Without a title and empty rows. So the first is the header or the first row.
  std::vector<Record> records;
  /// From 0 to 1: how well the records keep to one number of cells above one.
  double regularity = 0;
  /// Whether a setting or a `sep=` line gave the delimiter.
  bool is_declared = false;
};

/// For a file whose columns are unknown.
Table guess_table(const config::Data& settings, LineReader& lines, const CellJudge& judge);
/// Whether the first record names the columns, and is no row like those below it.
bool has_header(const Table& table, const CellJudge& judge);

struct TableLayout {
  std::string delimiter;
  /// As written, with any unnamed columns at the end.
  ColumnNames header;
  /// Of the header. It is 0 if `data.columns` gave the names.
  int64_t line = 0;
  /// What messages call the names.
  std::string_view source = "the header";
};

/// Takes the lines of a table that come before its first row. The header is the first record that
/// has all of `request.columns`, or else the table's first. Empty if the file has no record.
std::optional<TableLayout> read_layout(LineReader& lines, const ReadRequest& request);

struct SlotsShape {
  std::string delimiter;
  /// How many values without a slot start each line.
  size_t leading_values = 0;
  bool value_first = false;
};

/// Empty unless the lines ahead are made of pairs such as `item:17`.
std::optional<SlotsShape> guess_slots(LineReader& lines);

}  // namespace lockstep::data
