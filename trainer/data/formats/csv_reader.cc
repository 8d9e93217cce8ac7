#include "trainer/data/formats/csv_reader.h"

#include <csv.h>

#include <algorithm>

namespace lockstep::data {
namespace {

enum class Quoting { kClosed, kOpen, kStray };

/// How the quoted cells of a line end. A quote inside an unquoted cell, as in 5" nail, is text,
/// which libcsv allows only in a mode that also lets a stray quote swallow the rows after it.
Quoting survey_quotes(std::string_view line, char delimiter) {
  const auto skip_padding = [&](size_t i) {
    while (i < line.size() && line[i] != delimiter && (line[i] == ' ' || line[i] == '\t')) ++i;
    return i;
  };
  if (line.find('"') == kNowhere) return Quoting::kClosed;
  for (size_t i = 0; (i = skip_padding(i)) < line.size(); ++i) {
    if (line[i] != '"') {
      i = std::min(line.find(delimiter, i), line.size());
      continue;
    }
    do {
      i = line.find('"', i + 1);
      if (i == kNowhere) return Quoting::kOpen;
      ++i;
    } while (i < line.size() && line[i] == '"');
    i = skip_padding(i);
    if (i < line.size() && line[i] != delimiter) return Quoting::kStray;
  }
  return Quoting::kClosed;
}

bool has_all_tabs(std::string_view line, size_t width) {
  return static_cast<size_t>(std::ranges::count(line, '\t')) + 1 >= width;
}

}  // namespace

CsvReader::CsvReader(LineReader& lines, std::string delimiter, bool is_trying)
    : lines_(lines),
      delimiter_(std::move(delimiter)),
      mark_(delimiter_.size() == 1 ? delimiter_[0] : '\xFF'),
      is_trying_(is_trying),
      parser_(new csv_parser) {
  csv_init(parser_.get(), CSV_REPALL_NL);
  csv_set_delim(parser_.get(), mark_);
  csv_set_term_func(parser_.get(), [](unsigned char c) -> int { return c == '\n' ? 1 : 0; });
}

CsvReader::~CsvReader() { csv_free(parser_.get()); }

std::string_view CsvReader::with_mark(std::string_view line) {
  if (delimiter_.size() == 1) return line;
  marked_.clear();
  for (size_t at = 0; (at = line.find(delimiter_)) != kNowhere;) {
    marked_.append(line, 0, at) += mark_;
    line.remove_prefix(at + delimiter_.size());
  }
  return marked_ += line;
}

void CsvReader::reset() {
  csv_set_opts(parser_.get(), CSV_REPALL_NL);
  if (!complete_) csv_fini(parser_.get(), nullptr, nullptr, nullptr);
  csv_set_quote(parser_.get(), '"');
  text_.clear();
  ends_.clear();
  complete_ = false;
}

bool CsvReader::feed(std::string_view line) {
  const auto on_cell = [](void* text, size_t size, void* self) {
    auto& reader = *static_cast<CsvReader*>(self);
    if (reader.ends_.size() > kMostCells) return;
    std::string_view cell(static_cast<const char*>(text), size);
    for (size_t at = 0; reader.delimiter_.size() > 1 && (at = cell.find(reader.mark_)) < size;) {
      reader.text_.append(cell, 0, at) += reader.delimiter_;
      cell.remove_prefix(at + 1);
    }
    reader.ends_.push_back(reader.text_.append(cell).size());
  };
  const auto on_end = [](int, void* self) { static_cast<CsvReader*>(self)->complete_ = true; };
  line = with_mark(line);
  // libcsv grows its buffer by a fixed step. This doubles it.
  csv_set_blk_size(parser_.get(), std::max(csv_get_buffer_size(parser_.get()), line.size() + 2));
  return csv_parse(parser_.get(), line.data(), line.size(), on_cell, on_end, this) == line.size() &&
         csv_parse(parser_.get(), "\n", 1, on_cell, on_end, this) == 1;
}

void CsvReader::split(std::string_view line) {
  const auto is_padding = [](char c) { return c == ' ' || c == '\t'; };
  text_.clear();
  ends_.clear();
  line = with_mark(line);
  for (size_t at = 0, end = 0; end != kNowhere && size() <= kMostCells; at = end + 1) {
    end = line.find(mark_, at);
    std::string_view cell = line.substr(at, end - at);
    while (!cell.empty() && is_padding(cell.front())) cell.remove_prefix(1);
    while (!cell.empty() && is_padding(cell.back())) cell.remove_suffix(1);
    ends_.push_back(text_.append(cell).size());
  }
  if (size() == 1 && text_.empty()) ends_.clear();
}

/// Most programs write TSV without quoting. So a line with all its tabs, which as quoted text
/// would be broken or short, is a row whose quotes are text.
bool CsvReader::is_unquoted_row(std::string_view line, size_t ahead, size_t width) const {
  if (mark_ != '\t' || width == 0 || line.find('"') == kNowhere || !has_all_tabs(line, width)) {
    return false;
  }
  switch (survey_quotes(line, mark_)) {
    case Quoting::kClosed: return size() < width;
    case Quoting::kStray: return true;
    case Quoting::kOpen: break;
  }
  // The cell goes on if what follows is no row of its own.
  constexpr size_t kMostBlankLines = 100;
  if (lines_.has_paused(ahead)) return true;
  for (size_t i = ahead; i < ahead + kMostBlankLines && lines_.peek(i) != nullptr; ++i) {
    const std::string& later = lines_.peek(i)->text;
    if (!later.empty()) return width > 1 && has_all_tabs(later, width);
  }
  return true;
}

std::string_view CsvReader::read(std::string_view first, size_t ahead, size_t width) {
  constexpr std::string_view kBadQuote =
      "a quoted cell is not closed properly; inside quotes, write a quote as \"\"";
  constexpr std::string_view kTooManyCells = "the row has more than 1000000 cells";
  const size_t most_lines = is_trying_ ? LineReader::kMostPeeked : 1'000'000;
  line_count_ = 1;
  is_endless_ = false;
  if (first.find('"') == kNowhere) {
    split(first);
    return size() > kMostCells ? kTooManyCells : "";
  }
  reset();
  feed(first);
  if (is_unquoted_row(first, ahead, width)) {
    reset();
    csv_set_quote(parser_.get(), '\0');
    feed(first);
  } else if (survey_quotes(with_mark(first), mark_) == Quoting::kStray) {
    return kBadQuote;  // The record is one line, and so the next is intact.
  }
  if (!complete_) csv_set_opts(parser_.get(), CSV_REPALL_NL | CSV_STRICT);
  for (size_t bytes = first.size(); !complete_; ++line_count_, ++ahead) {
    const Line* line = is_trying_ && lines_.has_paused(ahead) ? nullptr : lines_.peek(ahead);
    if (line != nullptr) bytes += line->text.size() + 1;
    is_endless_ = line == nullptr || line->lost_a_quote || line_count_ >= most_lines ||
                  bytes > LineReader::kLongestLine || !feed(line->text);
    if (is_endless_) return kBadQuote;
  }
  return size() > kMostCells ? kTooManyCells : "";
}

std::string_view CsvReader::cell(size_t index) const {
  const size_t begin = index == 0 ? 0 : ends_[index - 1];
  return std::string_view(text_).substr(begin, ends_[index] - begin);
}

std::vector<std::string> CsvReader::cells() const {
  std::vector<std::string> all;
  for (size_t i = 0; i < size(); ++i) all.emplace_back(cell(i));
  return all;
}

std::vector<std::string> CsvReader::spaced_cells(std::string_view first) {
  std::vector<std::string> trimmed = cells();
  if (line_count_ > 1) return trimmed;
  reset();
  csv_set_space_func(parser_.get(), [](unsigned char) { return 0; });
  feed(first);
  csv_set_space_func(parser_.get(), nullptr);
  return complete_ && size() == trimmed.size() ? cells() : trimmed;
}

}  // namespace lockstep::data
