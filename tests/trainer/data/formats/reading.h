#pragma once

#include "base/local_files.h"
#include "base/text.h"
#include "tests/support/checks.h"
#include "tests/trainer/data/formats/support/files.h"
#include "trainer/data/formats/row_reader.h"

namespace lockstep::data {

inline constexpr auto kPrediction = RowReader::Purpose::kPrediction;

/// How a test reads a file.
struct Reading {
  std::string name = "a.csv";
  /// As protobuf text.
  std::string settings;
  std::vector<std::string> columns = {"text", "label"};
  RowReader::Purpose purpose = RowReader::Purpose::kTraining;

  std::vector<Row> rows_at(const std::string& path) const {
    const config::Data parsed = parse_settings(settings);
    RowReader reader(parsed, path, columns, purpose);
    std::vector<Row> rows;
    for (Row row; reader.next(row);) rows.push_back(row);
    return rows;
  }

  /// "line:cell|cell" for each sound row, with a cell's values joined by "+" and no value as "~",
  /// and "line! problem" for each malformed one.
  std::vector<std::string> operator()(std::string_view content) const {
    const TemporaryDirectory scratch;
    std::vector<std::string> shown;
    for (const Row& row : rows_at(write_file(scratch / name, content))) {
      std::vector<std::string> cells;
      for (const Cell& cell : row.cells) cells.push_back(cell.empty() ? "~" : join(cell, "+"));
      shown.push_back(row.problem.empty() ? fmt::format("{}:{}", row.line, join(cells, "|"))
                                          : fmt::format("{}! {}", row.line, row.problem));
    }
    return shown;
  }

  std::vector<std::string> warnings(std::string_view content) const {
    const TemporaryDirectory scratch;
    const config::Data parsed = parse_settings(settings);
    RowReader reader(parsed, write_file(scratch / name, content), columns, purpose);
    for (Row row; reader.next(row);) EXPECT_EQ(row.problem, "");
    return reader.warnings();
  }

  std::string error(std::string_view content) const {
    return error_of([&] { (*this)(content); });
  }
};

}  // namespace lockstep::data
