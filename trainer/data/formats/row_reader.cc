#include "trainer/data/formats/row_reader.h"

#include "trainer/data/formats/format_detection.h"
#include "trainer/data/formats/row_parser.h"

namespace lockstep::data {
namespace {

std::unique_ptr<RowParser> make_parser(const Request& request) {
  switch (request.format) {
    case config::Data::CSV:
    case config::Data::TSV: return make_table_parser(request);
    case config::Data::JSONL: return make_jsonl_parser(request);
    case config::Data::SLOTS: return make_slots_parser(request);
    default: return make_text_parser(request);
  }
}

}  // namespace

RowReader::RowReader(const config::Data& settings, const std::string& path,
                     std::vector<std::string> columns, Purpose purpose)
    : settings_(settings), parts_(part_files(path)), column_count_(columns.size()) {
  lines_ = std::make_unique<LineReader>(parts_[0], settings);
  format_ = parts_.size() > 1 ? detect_format(settings, path) : detect_format(settings, *lines_);
  parts_[0] = lines_->name();
  parser_ = make_parser({&settings, format_, path, std::move(columns), purpose});
  parser_->begin_part(*lines_);
}

RowReader::~RowReader() = default;

bool RowReader::next(Row& row) {
  row.cells.resize(column_count_);
  while (lines_) {
    row.part = part_;
    if (parser_->next(*lines_, row)) return true;
    move_to_part(part_ + 1);
  }
  return false;
}

bool RowReader::would_wait() const { return lines_ && lines_->would_wait(); }

void RowReader::move_to_part(int part) {
  // One part's warning stands for those of all the others.
  if (!guessed_encoding_ && !lines_->warning().empty()) {
    guessed_encoding_ = true;
    warnings_.push_back(lines_->warning());
  }
  lines_.reset();
  part_ = part;
  if (part_ == std::ssize(parts_)) {
    if (std::string last = parser_->finish(); !last.empty()) warnings_.push_back(std::move(last));
  } else {
    lines_ = std::make_unique<LineReader>(parts_.at(part_), settings_);
    parser_->begin_part(*lines_);
  }
}

RowReader::Position RowReader::position() const { return {part_, lines_ ? lines_->position() : 0}; }

bool RowReader::skip_to(Position target) {
  if (lines_ && target.part > part_) move_to_part(target.part);
  if (!lines_ || target <= position()) return false;
  lines_->skip_to(target.offset);
  return true;
}

std::vector<Key> RowReader::other_keys() const { return parser_->other_keys(); }

const std::vector<std::string>& RowReader::parts() const { return parts_; }

const std::vector<std::string>& RowReader::warnings() const { return warnings_; }

}  // namespace lockstep::data
