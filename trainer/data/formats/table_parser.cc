#include <algorithm>

#include "base/text.h"
#include "trainer/data/formats/csv_reader.h"
#include "trainer/data/formats/table_layout.h"

namespace lockstep::data {
namespace {

class TableParser final : public RowParser {
 public:
  explicit TableParser(Request request) : request_(std::move(request)) {}

  void begin_part(LineReader& lines) override {
    std::optional<TableLayout> layout = read_layout(lines, request_);
    // Jobs that write part files leave empty ones.
    if (!layout) {
      if (lines.name() == request_.path || request_.path == "-") {
        throw error_at(lines.name(), 1, "the file is empty");
      }
      return;
    }
    layout_ = std::move(*layout);
    record_ = std::make_unique<CsvReader>(layout_.delimiter);
    const std::vector<std::string>& names = layout_.header.folded();
    padded_width_ = width_ = names.size();
    while (width_ > 1 && names[width_ - 1].empty()) --width_;
    is_first_row_ = true;

    positions_.clear();
    for (const std::string& name : request_.columns) positions_.push_back(position_of(name, lines));
    if (request_.settings->extra_cells() == config::Data::JOIN) joined_ = last_text_column();
  }

  bool next(LineReader& lines, Row& row) override {
    while (lines.next(line_)) {
      row.line = line_.number;
      row.problem = line_.problem;
      read_record(lines, row);
      if (row.problem.empty() && is_skipped()) continue;
      fill(row);
      is_first_row_ = false;
      return true;
    }
    return false;
  }

 private:
  size_t position_of(const std::string& name, const LineReader& lines) const {
    const std::vector<size_t> found = layout_.header.find(name);
    if (found.size() == 1) return found[0];
    std::vector<std::string> names = layout_.header.names();
    std::erase(names, "");
    std::string cause = found.empty()
                            ? fmt::format("has no column {}; {}", quote(name), suggest(name, names))
                            : fmt::format("has {} columns named {}", found.size(), quote(name));
    if (layout_.line == 0) throw InputError("{}: data.columns {}", lines.name(), cause);
    if (layout_.header.count_present(request_.columns) == 0) {
      cause += names.size() == 1 && names[0].size() > name.size()
                   ? " (if something else separates the cells, set data.delimiter; to predict on "
                     "plain lines, data.format=TEXT)"
                   : " (if the file has no header, set data.columns)";
    }
    throw error_at(lines.name(), layout_.line, "the header " + cause);
  }

  size_t last_text_column() const {
    std::vector<size_t> positions;
    for (const config::Feature& feature : request_.settings->feature()) {
      if (!feature.has_text()) continue;
      for (const std::string& name : columns_of(feature)) {
        std::ranges::copy(layout_.header.find(name), std::back_inserter(positions));
      }
    }
    std::erase_if(positions, [&](size_t position) { return position >= width_; });
    if (positions.empty()) {
      throw InputError("data.extra_cells is JOIN, but no text feature reads a column of {}",
                       request_.path);
    }
    return std::ranges::max(positions);
  }

  void read_record(LineReader& lines, Row& row) {
    const auto checked = [&](const Line* line) {
      if (line == nullptr || !line->lost_a_quote) return line;
      throw error_at(lines.name(), line->number,
                     line->problem + ", and its quotes leave it unclear where the row ends");
    };
    const CsvReader::Outcome outcome = record_->read(
        checked(&line_)->text, [&](size_t i) { return checked(lines.peek(i - 1)); }, padded_width_);
    if (outcome == CsvReader::Outcome::kUnclosedQuote) {
      throw error_at(lines.name(), row.line, CsvReader::describe(outcome));
    }
    if (outcome != CsvReader::Outcome::kSound && row.problem.empty()) {
      row.problem = CsvReader::describe(outcome);
    }
    for (size_t i = 1; i < record_->line_count(); ++i) {
      lines.next(continuation_);
      if (row.problem.empty()) row.problem = continuation_.problem;
    }
  }

  bool is_empty_cell(size_t index) const { return trim(record_->cell(index)).empty(); }

  bool is_skipped() const {
    // libcsv finds no cell in a line of spaces, which in a table of one column is a row.
    if (record_->size() == 0) return request_.is_training() || width_ > 1 || line_.text.empty();
    if (!request_.is_training()) return is_first_row_ && layout_.line == 0 && repeats_header();
    for (size_t i = 0; i < record_->size(); ++i) {
      if (!is_empty_cell(i)) return repeats_header();
    }
    return true;
  }

  /// As tables do that were joined with `cat`.
  bool repeats_header() const {
    if (width_ < 2 || record_->size() < width_) return false;
    for (size_t i = 0; i < width_; ++i) {
      if (record_->cell(i) != layout_.header.names()[i]) return false;
    }
    return true;
  }

  /// Leaves out empty cells at the end, if the header or the first row has them too. Elsewhere
  /// they may be real cells that an unquoted delimiter has pushed along.
  size_t count_cells() {
    size_t count = record_->size();
    while (count > width_ && is_empty_cell(count - 1)) --count;
    if (is_first_row_ && count == width_) padded_width_ = std::max(padded_width_, record_->size());
    const size_t padding = std::min(record_->size() - count, padded_width_ - width_);
    return std::max<size_t>(record_->size() - padding, 1);
  }

  void fill(Row& row) {
    const size_t count = count_cells();
    const config::Data::ExtraCells extra_cells = request_.settings->extra_cells();
    if (row.problem.empty() &&
        (count < width_ || (count > width_ && extra_cells == config::Data::REFUSE))) {
      row.problem = fmt::format(
          "{} has {} columns, but this row has {}{}",
          layout_.line == 0 ? "data.columns" : "the header", width_, count,
          count < width_
              ? ""
              : fmt::format(
                    "; quote cells that hold {:?}, or set data.extra_cells to JOIN or IGNORE",
                    layout_.delimiter));
    }
    const size_t spilled = extra_cells == config::Data::JOIN && count > width_ ? count - width_ : 0;
    for (size_t i = 0; i < positions_.size(); ++i) {
      const size_t position = positions_[i] + (positions_[i] > joined_ ? spilled : 0);
      set_cell(row.cells[i], position < record_->size() ? record_->cell(position) : "");
    }
    if (spilled == 0) return;
    const std::string text = record_->rejoin(line_.text, joined_, joined_ + spilled + 1);
    for (size_t i = 0; i < positions_.size(); ++i) {
      if (positions_[i] == joined_) set_cell(row.cells[i], text);
    }
  }

  Request request_;
  Line line_;
  Line continuation_;

  // Of the current part.
  TableLayout layout_;
  std::unique_ptr<CsvReader> record_;
  /// How many columns there are up to the last named one, and with the empty ones after it.
  size_t width_ = 0;
  size_t padded_width_ = 0;
  /// Of the requested columns, and of the one that takes extra cells.
  std::vector<size_t> positions_;
  size_t joined_ = 0;
  bool is_first_row_ = true;
};

}  // namespace

std::unique_ptr<RowParser> make_table_parser(const Request& request) {
  return std::make_unique<TableParser>(request);
}

}  // namespace lockstep::data
