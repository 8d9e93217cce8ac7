#include "trainer/data/csv_reader.h"

#include <csv.h>

#include <algorithm>

#include "base/text.h"

namespace lockstep::data {
namespace {

struct RowInProgress {
  std::vector<std::string>* cells;
  bool complete = false;
};

void on_cell(void* text, size_t size, void* row) {
  static_cast<RowInProgress*>(row)->cells->emplace_back(size == 0 ? "" : static_cast<char*>(text),
                                                        size);
}

void on_row_end(int /*terminator*/, void* row) {
  static_cast<RowInProgress*>(row)->complete = true;
}

/// Whether a cell of a tab-separated line starts with a quote and yet is not a quoted cell.
bool opens_quote_as_text(std::string_view line) {
  return std::ranges::any_of(split_list(line, '\t'), [](const std::string& cell) {
    if (!cell.starts_with('"')) return false;
    size_t next = cell.find('"', 1);
    while (next != std::string::npos && cell[next + 1] == '"') next = cell.find('"', next + 2);
    return next != cell.size() - 1;
  });
}

}  // namespace

char delimiter_for(const std::string& path) {
  const std::string lower = ascii_lower(path);
  return lower.ends_with(".tsv") || lower.ends_with(".tsv.gz") ? '\t' : ',';
}

CsvReader::CsvReader(const std::string& path, char delimiter)
    : lines_(path), parser_(new csv_parser) {
  csv_init(parser_.get(), 0);
  csv_set_blk_size(parser_.get(), 1 << 16);
  csv_set_delim(parser_.get(), delimiter);
  if (!read_filled_row(header_, /*keep_empty_rows=*/false))
    throw error_at(lines_.path(), 1, "the file is empty");
  while (trim(header_.cells.back()).empty()) header_.cells.pop_back();
}

CsvReader::~CsvReader() { csv_free(parser_.get()); }

size_t CsvReader::find_column(const std::string& name) const {
  const std::vector<std::string>& names = header_.cells;
  const bool has_exact = std::ranges::count(names, name) > 0;
  const auto matches = [&](const std::string& column) {
    return has_exact ? column == name : ascii_lower(trim(column)) == ascii_lower(name);
  };
  const auto count = std::ranges::count_if(names, matches);
  if (count == 0 && names.size() == 1 && names[0].find_first_of(",;\t|") != std::string::npos) {
    throw error_at(
        lines_.path(), header_.line,
        fmt::format(
            "the header {} is one column, so the file has another separator; use commas, or tabs "
            "in a file named .tsv",
            quote(names[0])));
  }
  if (count == 1) return std::ranges::find_if(names, matches) - names.begin();
  throw error_at(
      lines_.path(), header_.line,
      count == 0 ? fmt::format("the header has no column {}; {}", quote(name), suggest(name, names))
                 : fmt::format("the header has {} columns named {}", count, quote(name)));
}

bool CsvReader::read_row(Record& record) {
  record.cells.clear();
  record.line = lines_.line_number() + 1;
  const auto unclosed = [&] {
    return error_at(lines_.path(), record.line,
                    "a quoted cell is not closed properly; inside quotes, write a quote as \"\"");
  };
  RowInProgress row{&record.cells};
  size_t size = 0;
  while (const std::optional<std::string_view> line = lines_.next()) {
    // A stray quote, as in 5" nail, is text. But once a cell spans lines the rules are strict, so
    // that a quote left open cannot swallow the rows that follow.
    const bool continues = lines_.line_number() > record.line;
    csv_set_opts(parser_.get(), CSV_REPALL_NL | (continues ? CSV_STRICT : 0));
    // Most programs write TSV without quoting, so there a line with all its tabs is a whole row.
    const bool is_whole_tsv_row = !continues && csv_get_delim(parser_.get()) == '\t' &&
                                  std::ranges::count(*line, '\t') + 1 >= std::ssize(header_.cells);
    csv_set_quote(parser_.get(), is_whole_tsv_row && opens_quote_as_text(*line) ? '\0' : '"');
    size += line->size() + 1;
    for (const std::string_view part : {*line, std::string_view("\n")}) {
      if (size > LineReader::kLongestLine || csv_parse(parser_.get(), part.data(), part.size(),
                                                       on_cell, on_row_end, &row) != part.size()) {
        throw unclosed();
      }
    }
    if (!row.complete) continue;
    // libcsv finds no cell in a line of spaces, which in a table of one column is a row.
    if (record.cells.empty() && !line->empty() && header_.cells.size() == 1)
      record.cells.emplace_back();
    return true;
  }
  if (size > 0) throw unclosed();
  return false;
}

bool CsvReader::read_filled_row(Record& record, bool keep_empty_rows) {
  while (read_row(record)) {
    if (std::ranges::any_of(record.cells, [&](const auto& cell) {
          return keep_empty_rows || !trim(cell).empty();
        })) {
      return true;
    }
  }
  return false;
}

bool CsvReader::next(Record& record, bool keep_empty_rows) {
  if (!read_filled_row(record, keep_empty_rows)) return false;
  std::vector<std::string>& cells = record.cells;
  const size_t columns = header_.cells.size();
  while (cells.size() > columns && cells.back().empty()) cells.pop_back();
  if (cells.size() == columns) return true;
  throw error_at(
      lines_.path(), record.line,
      fmt::format("the header has {} columns, but this row has {}{}", columns, cells.size(),
                  cells.size() > columns ? "; quote cells that hold the separator" : ""));
}

}  // namespace lockstep::data
