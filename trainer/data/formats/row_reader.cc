#include "trainer/data/formats/row_reader.h"

#include "trainer/data/formats/keyed_cells.h"
#include "trainer/data/formats/sniff.h"

namespace lockstep::data {

using config::Data;

RowReader::RowReader(const Data& settings, const std::string& path,
                     std::vector<std::string> columns, Purpose purpose, const Adapter& adapt)
    : parts_(part_files(path)), lines_(std::make_unique<LineReader>(parts_[0], settings)) {
  parts_[0] = lines_->name();
  request_ = std::make_unique<ReadRequest>(
      ReadRequest{&settings, Data::AUTO, path, std::move(columns), purpose == Purpose::kTraining});
  if (adapt) {
    adapt(*request_, parts_.size() > 1 ? *open_telling_part(settings, path) : *lines_);
  } else {
    request_->format =
        parts_.size() > 1 ? detect_format(settings, path) : detect_format(settings, *lines_);
  }
  if (format() == Data::JSONL || format() == Data::SLOTS) {
    keyed_ = std::make_unique<KeyedCells>(*request_);
  }
  begin_part();
  if (!keyed_ || request_->is_training || path == "-" || lines_->bytes().is_pipe()) return;
  // No answer may go out for a file that turns out to lack a column.
  is_read_twice_ = true;
  for (Row row; keyed_->lacks_columns() && next(row);) {
    if (!row.problem.empty() && settings.max_bad_rows() == 0) break;  // That is the cause to name.
  }
  *keyed_ = KeyedCells(*request_);
  move_to_part(0);
}

RowReader::~RowReader() = default;

bool RowReader::next(Row& row) {
  row.cells.resize(request_->columns.size());
  while (lines_ && !(parser_ && parser_->next(row))) move_to_part(part_ + 1);
  row.part = part_;
  // A pipe may stay open for long, and its rows cannot wait for its end.
  constexpr int64_t kMostRowsInDoubt = 10'000;
  if (awaits_columns() && (keyed_->rows() > kMostRowsInDoubt || lines_->has_paused(0))) {
    throw InputError("so far, {}", keyed_->describe_lack());
  }
  return lines_ != nullptr;
}

bool RowReader::awaits_columns() const {
  return lines_ && keyed_ && !request_->is_training && !is_read_twice_ && keyed_->lacks_columns() &&
         !keyed_->may_lack_columns();
}

bool RowReader::would_wait() const { return lines_ && lines_->would_wait(); }

void RowReader::begin_part() {
  if (format() == Data::CSV || format() == Data::TSV) {
    parser_ = make_table_parser(*request_, *lines_);
  } else if (format() == Data::JSONL) {
    parser_ = make_json_parser(*request_, *lines_, *keyed_);
  } else if (format() == Data::CONLL) {
    parser_ = make_conll_parser(*request_, *lines_);
  } else if (format() == Data::PARQUET) {
    parser_ = make_parquet_parser(*request_, *lines_, parts_.size());
  } else {
    parser_ = make_line_parser(*request_, *lines_, keyed_.get());
  }
}

void RowReader::move_to_part(int part) {
  parser_.reset();
  lines_.reset();
  part_ = part;
  if (part_ < std::ssize(parts_)) {
    lines_ = std::make_unique<LineReader>(parts_[part_], *request_->settings);
    begin_part();
  } else if (keyed_ && keyed_->rows() > 0 && keyed_->lacks_columns() && !has_skipped_) {
    if (!keyed_->may_lack_columns()) throw InputError("{}", keyed_->describe_lack());
    warnings_ = {keyed_->describe_lack()};
  }
}

RowReader::Position RowReader::position() const {
  return {part_, parser_ ? parser_->position() : 0};
}

bool RowReader::skip_to(Position target) {
  has_skipped_ = true;
  if (lines_ && target.part > part_) move_to_part(target.part);
  if (!parser_ || target <= position()) return false;
  parser_->skip_to(target.offset);
  return format() != Data::PARQUET;
}

std::vector<Key> RowReader::other_keys() const {
  return keyed_ ? keyed_->other_keys() : std::vector<Key>();
}

Data::Format RowReader::format() const { return request_->format; }

}  // namespace lockstep::data
