#include <algorithm>
#include <set>

#include "base/text.h"
#include "trainer/data/formats/csv_reader.h"
#include "trainer/data/formats/sniff.h"

namespace lockstep::data {
namespace {

using config::Data;

class TableParser final : public RowParser {
 public:
  TableParser(const ReadRequest& request, LineReader& lines, TableLayout layout)
      : RowParser(request, lines), layout_(std::move(layout)), record_(lines, layout_.delimiter) {
    const std::vector<std::string>& names = layout_.header.names();
    padded_width_ = width_ = names.size();
    while (width_ > 1 && fold_name(names[width_ - 1]).empty()) --width_;
    for (const std::string& name : request.columns) positions_.push_back(position_of(name));
    if (settings_.extra_cells() == Data::JOIN) find_roles();
  }

  bool next(Row& row) override {
    // In a table of one column, an empty cell is a blank line.
    while (start_row(row, !request_.is_training && width_ == 1)) {
      read_record(row);
      if (row.problem.empty() && is_skipped()) continue;
      fill(row);
      is_first_row_ = false;
      return true;
    }
    return false;
  }

 private:
  size_t position_of(const std::string& name) const {
    const std::vector<size_t> found = layout_.header.find(name);
    if (found.size() == 1) return found[0];
    std::vector<std::string> names = layout_.header.names();
    std::erase(names, "");
    std::string cause = found.empty()
                            ? fmt::format("has no column {}; {}", quote(name), suggest(name, names))
                            : fmt::format("has {} columns named {}", found.size(), quote(name));
    if (layout_.line == 0) throw InputError("{}: data.columns {}", lines_.name(), cause);
    if (layout_.header.count_present(request_.columns) == 0) {
      cause += names.size() == 1 && names[0].size() > name.size()
                   ? " (if something else separates the cells, set data.delimiter; to predict on "
                     "plain lines, data.format=TEXT)"
                   : " (if the file has no header, set data.columns)";
    }
    throw error_at(lines_.name(), layout_.line, "the header " + cause);
  }

  void find_roles() {
    const std::vector<size_t> label =
        request_.is_training ? positions_ : layout_.header.find(settings_.label());
    label_columns_ = {label.begin(), label.end()};
    for (const config::Feature& feature : settings_.feature()) {
      for (const std::string& name : columns_of(feature)) {
        for (const size_t position : layout_.header.find(name)) {
          label_columns_.erase(position);
          if (feature.has_text() && position < width_) text_columns_.insert(position);
        }
      }
    }
    if (!text_columns_.empty()) return;
    throw InputError("data.extra_cells is JOIN, but no text feature reads a column of {}",
                     request_.path);
  }

  void read_record(Row& row) {
    if (line_.lost_a_quote) {
      throw error_at(lines_.name(), row.line,
                     line_.problem + ", and its quotes leave it unclear where the row ends");
    }
    const std::string_view problem = record_.read(line_.text, 0, padded_width_);
    if (record_.is_endless()) throw error_at(lines_.name(), row.line, problem);
    add_problem(row, problem);
    for (size_t i = 1; i < record_.line_count(); ++i) {
      add_problem(row, lines_.peek(0)->problem);
      lines_.skip_lines(1);
    }
  }

  std::string_view first_filled_cell() const {
    for (size_t i = 0; i < record_.size(); ++i) {
      if (const std::string_view cell = trim(record_.cell(i)); !cell.empty()) return cell;
    }
    return {};
  }

  /// Tables that were joined with `cat` repeat their header.
  bool is_skipped() const {
    if (request_.is_training && first_filled_cell().empty()) return true;
    if (!request_.is_training && (!is_first_row_ || layout_.line != 0)) return false;
    if (width_ < 2 || record_.size() < width_) return false;
    for (size_t i = 0; i < width_; ++i) {
      if (record_.cell(i) != layout_.header.names()[i]) return false;
    }
    return true;
  }

  /// Leaves out empty cells at the end, if the header or the first row has them too. Elsewhere
  /// they may be real cells that an unquoted delimiter has pushed along.
  size_t count_cells() {
    size_t count = record_.size();
    while (count > width_ && trim(record_.cell(count - 1)).empty()) --count;
    if (is_first_row_ && count == width_) padded_width_ = std::max(padded_width_, record_.size());
    const size_t padding = std::min(record_.size() - count, padded_width_ - width_);
    return std::max<size_t>(record_.size() - padding, 1);
  }

  /// Whether the extra cells are surely part of this text column. They are if they alone follow a
  /// space, as in prose. Failing that, the rest must be the label and numbers that are not in
  /// parts.
  bool has_spilled(size_t column, const std::vector<std::string>& cells) const {
    const size_t last = column + cells.size() - width_;
    const auto is_spaced = [](const std::string& cell) { return cell.starts_with(' '); };
    const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
    const bool all_spaced = std::all_of(cells.begin() + 1, cells.end(), is_spaced);
    bool is_prose = true;
    bool is_only_choice = text_columns_.size() == 1;
    for (size_t i = 0; i < cells.size(); ++i) {
      const bool is_extra = i > column && i <= last;
      if (i > 0 && is_spaced(cells[i]) != is_extra) is_prose = false;
      if (is_extra) continue;
      const bool may_continue = i > 0 && ((is_spaced(cells[i]) && !all_spaced) ||
                                          (layout_.delimiter == "," && is_digit(cells[i][0]) &&
                                           !cells[i - 1].empty() && is_digit(cells[i - 1].back())));
      const bool may_be_text = i != column && !trim(cells[i]).empty() &&
                               !label_columns_.contains(i > last ? i - (last - column) : i) &&
                               !parse_decimal(trim(cells[i]));
      if (may_continue || may_be_text) is_only_choice = false;
    }
    return is_prose || is_only_choice;
  }

  /// Returns false if it is not clear where the extra cells belong.
  bool join_extra_cells(size_t count, Row& row) {
    const std::vector<std::string> trimmed = record_.cells();
    std::vector<std::string> cells = record_.spaced_cells(line_.text);
    cells.resize(count);
    const auto column =
        std::ranges::find_if(text_columns_, [&](size_t text) { return has_spilled(text, cells); });
    if (column == text_columns_.end()) return false;
    const size_t extra = count - width_;
    std::string text = cells[*column];
    for (size_t i = 1; i <= extra; ++i) text += layout_.delimiter + cells[*column + i];
    for (size_t i = 0; i < positions_.size(); ++i) {
      if (positions_[i] == *column) set_cell(row.cells[i], trim(text));
      if (positions_[i] > *column) set_cell(row.cells[i], trimmed.at(positions_[i] + extra));
    }
    return true;
  }

  void fill(Row& row) {
    constexpr size_t kLongestCaption = 32;
    const std::string_view caption = first_filled_cell();
    row.caption = caption.size() <= kLongestCaption ? caption : "";
    for (size_t i = 0; i < positions_.size(); ++i) {
      set_cell(row.cells[i], positions_[i] < record_.size() ? record_.cell(positions_[i]) : "");
    }
    const size_t count = count_cells();
    if (count == width_ || !row.problem.empty()) return;
    const bool joins = settings_.extra_cells() == Data::JOIN;
    if (count > width_ && settings_.extra_cells() == Data::IGNORE) return;
    if (count > width_ && joins && join_extra_cells(count, row)) return;
    row.problem =
        fmt::format("{} has {} columns, but this row has {}", layout_.source, width_, count);
    if (count < width_) return;
    row.problem += fmt::format(
        joins
            ? fmt::runtime(", and the extra cells may not be the text's; quote cells that hold {}")
            : fmt::runtime("; quote cells that hold {}, or set data.extra_cells to JOIN or IGNORE"),
        quote(layout_.delimiter));
  }

  TableLayout layout_;
  CsvReader record_;
  /// How many columns there are up to the last named one, and with the empty ones after it.
  size_t width_ = 0;
  size_t padded_width_ = 0;
  /// Of the requested columns.
  std::vector<size_t> positions_;
  /// For JOIN.
  std::set<size_t> text_columns_;
  std::set<size_t> label_columns_;
  bool is_first_row_ = true;
};

}  // namespace

std::unique_ptr<RowParser> make_table_parser(const ReadRequest& request, LineReader& lines) {
  if (std::optional<TableLayout> layout = read_layout(lines, request)) {
    return std::make_unique<TableParser>(request, lines, std::move(*layout));
  }
  // Jobs that write part files leave empty ones.
  if (lines.name() != request.path && request.path != "-") return nullptr;
  throw error_at(lines.name(), 1, "the file is empty");
}

}  // namespace lockstep::data
