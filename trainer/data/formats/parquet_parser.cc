#include <algorithm>
#include <optional>

#include "base/text.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/formats/parquet_file.h"
#include "trainer/data/formats/row_parser.h"

namespace lockstep::data {
namespace {

bool has_content(const Cell& cell) {
  return std::ranges::any_of(cell, [](const std::string& value) { return !trim(value).empty(); });
}

/// Gives the rows that the same table would have in JSON Lines. A row's number stands for its line,
/// and rows are taken to lie evenly over the file's bytes.
class ParquetParser final : public RowParser {
 public:
  ParquetParser(const ReadRequest& request, LineReader& lines, size_t parts)
      : RowParser(request, lines), file_(lines.bytes()), parts_(static_cast<int64_t>(parts)) {
    std::vector<std::string> names;
    for (const ParquetFile::Column& column : file_.columns()) names.push_back(column.name);
    const ColumnNames header(std::move(names));
    for (const std::string& name : request.columns) wanted_.push_back(find(header, name));
    file_.select(wanted_);
  }

  bool next(Row& row) override {
    while (next_row_ < file_.rows()) {
      file_.move_to(next_row_);
      row.line = next_row_ + 1;
      row.problem.clear();
      for (size_t i = 0; i < wanted_.size(); ++i) fill(wanted_[i], row.cells[i]);
      const bool is_skipped =
          request_.is_training && std::ranges::none_of(row.cells, has_content) && is_rest_empty();
      ++next_row_;
      if (!is_skipped) return true;
    }
    return false;
  }

  uint64_t position() const override {
    return rescaled(next_row_, std::max<int64_t>(file_.rows(), 1), lines_.bytes().size());
  }

  /// Within a row group, rows have to be unpacked to be passed over. So where there are enough
  /// groups, their starts stand for them.
  void skip_to(uint64_t position) override {
    constexpr int64_t kEnoughGroups = 64;
    auto row = static_cast<int64_t>(rescaled(position, lines_.bytes().size(), file_.rows()));
    if (file_.groups() * parts_ >= kEnoughGroups) row = file_.group_start(row);
    next_row_ = std::max(next_row_, row);
  }

 private:
  static uint64_t rescaled(uint64_t part, uint64_t whole, uint64_t new_whole) {
    return static_cast<uint64_t>(static_cast<__uint128_t>(part) * new_whole / whole);
  }

  int32_t find(const ColumnNames& header, const std::string& name) const {
    const std::vector<size_t> found = header.find(name);
    if (found.empty()) {
      throw InputError("{} has no column {}; {}", lines_.name(), quote(name),
                       suggest(name, header.names()));
    }
    if (found.size() > 1) {
      throw InputError("{} has {} columns named {}", lines_.name(), found.size(), quote(name));
    }
    const ParquetFile::Column& column = file_.columns()[found[0]];
    if (column.is_readable()) return static_cast<int32_t>(found[0]);
    throw InputError("{}: the column {} has the type {}, which cannot be read; {}", lines_.name(),
                     quote(name), column.type,
                     column.kind == LockstepParquetColumn::kStruct
                         ? "name one of its fields, as " + quote(name + ".FIELD")
                         : "store it as text, a number, a date or a flat list of those");
  }

  void fill(int32_t index, Cell& cell) const {
    const ParquetFile::Column& column = file_.columns()[index];
    file_.get(index, cell);
    for (std::string& value : cell) {
      // A cell does not show that it was a number, so it gets the decimal mark of the others.
      if (column.kind == LockstepParquetColumn::kFractions && settings_.decimal_comma()) {
        std::ranges::replace(value, '.', ',');
      }
      // To skip such rows would drop all those with an accent.
      if (is_valid_utf8(value)) continue;
      throw error_at(lines_.name(), next_row_ + 1,
                     fmt::format("the column {} holds text that is not UTF-8", quote(column.name)));
    }
  }

  /// Whether the other columns are empty in this row too. Only such a row makes us read them.
  bool is_rest_empty() {
    if (!rest_) {
      for (int32_t i = 0; const ParquetFile::Column& column : file_.columns()) {
        if (column.is_readable() && !column.is_index && std::ranges::count(wanted_, i) == 0) {
          others_.push_back(i);
        }
        ++i;
      }
      rest_.emplace(lines_.bytes()).select(others_);
    }
    rest_->move_to(next_row_);
    Cell cell;
    return std::ranges::none_of(others_, [&](int32_t column) {
      rest_->get(column, cell);
      return has_content(cell);
    });
  }

  ParquetFile file_;
  /// Of the whole input.
  int64_t parts_;
  /// The file's column for each of the request's.
  std::vector<int32_t> wanted_;
  int64_t next_row_ = 0;
  std::optional<ParquetFile> rest_;
  std::vector<int32_t> others_;
};

}  // namespace

std::unique_ptr<RowParser> make_parquet_parser(const ReadRequest& request, LineReader& lines,
                                               size_t parts) {
  // Spark leaves an empty _SUCCESS among the parts. An empty x.parquet is a write that failed.
  const ByteReader& bytes = lines.bytes();
  if (parts > 1 && !bytes.is_pipe() && bytes.size() == 0 && !lines.is_parquet()) return nullptr;
  return std::make_unique<ParquetParser>(request, lines, parts);
}

}  // namespace lockstep::data
