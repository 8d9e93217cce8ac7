#include "trainer/data/formats/line_reader.h"

#include <algorithm>

#include "base/text.h"
#include "trainer/data/formats/file_error.h"

namespace lockstep::data {
namespace {

/// Names the binary files that people take for data files, rather than their first odd byte.
void refuse_binary(const std::string& name, std::string_view start) {
  constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
      {"PK\x03\x04", "a zip archive or a workbook; unpack it, or save the sheet as CSV"},
      {"\xD0\xCF\x11\xE0", "an Excel workbook; save the sheet as CSV"},
      {"PAR1\x15", "a Parquet file; export it as CSV or JSON Lines"},
      {"\x28\xB5\x2F\xFD", "packed with zstd; unpack it, or use gzip"},
      {"\3757zXZ", "packed with xz; unpack it, or use gzip"},
      {"BZh91AY&SY", "packed with bzip2; unpack it, or use gzip"}};
  for (const auto& [signature, kind] : kSignatures) {
    if (start.starts_with(signature)) throw InputError("{} is {}", name, kind);
  }
  constexpr size_t kTarSignatureAt = 257;
  if (start.size() > kTarSignatureAt && start[kTarSignatureAt - 1] == 0 &&
      start.substr(kTarSignatureAt).starts_with("ustar")) {
    throw InputError("{} is a tar archive; unpack it", name);
  }
}

}  // namespace

LineReader::LineReader(const std::string& path, const config::Data& settings)
    : bytes_(path),
      drops_long_lines_(settings.max_bad_rows() > 0),
      fallback_encoding_("Windows-1252"),
      fallback_is_guess_(true) {
  constexpr size_t kLongestMark = 4;
  std::string start;
  while (start.size() < kLongestMark && !start.ends_with('\n')) {
    const std::string_view more = bytes_.next();
    if (more.empty()) break;
    start += more;
  }
  refuse_binary(name(), start);

  encoding_ = marked_encoding(start);
  if (encoding_.empty()) encoding_ = settings.encoding();
  if (encoding_.empty()) encoding_ = unmarked_utf16(start);
  if (encoding_.empty() || ascii_lower(encoding_) == ascii_lower(kUtf8)) {
    chunk_ = std::move(start);
  } else {
    stream_decoder_.emplace(encoding_).decode(start, chunk_);
  }
  unread_ = chunk_;
}

bool LineReader::next(Line& line) {
  if (peeked_.empty()) return read(line);
  line = std::move(peeked_.front());
  peeked_.pop_front();
  return true;
}

const Line* LineReader::peek(size_t ahead) {
  while (peeked_.size() <= ahead) {
    Line line;
    if (!read(line)) return nullptr;
    peeked_.push_back(std::move(line));
  }
  return &peeked_[ahead];
}

bool LineReader::would_wait() const {
  if (!bytes_.is_pipe() || !std::ranges::all_of(peeked_, &Line::is_blank)) return false;
  const size_t start = unread_.find_first_not_of(" \t\r\n");
  return unread_.find_first_of("\r\n", start) == std::string_view::npos;
}

void LineReader::skip_lines(size_t count) {
  for (Line line; count > 0; --count) next(line);
}

void LineReader::skip_blank_lines() {
  while (peek(0) != nullptr && peek(0)->is_blank()) skip_lines(1);
}

void LineReader::skip_to(uint64_t position) {
  peeked_.clear();
  after_carriage_return_ = false;
  lines_read_ = INT64_MIN;
  bytes_.seek_ahead(position);
  do {
    unread_ = {};
  } while (refill() && bytes_.position() < position);
  Line torn;
  cut_line(torn);
}

std::string LineReader::warning() const {
  if (!line_decoder_ || !fallback_is_guess_) return {};
  return fmt::format("{} is not UTF-8, so the file is read as {}; data.encoding overrules that",
                     place_in_file(name(), deciding_line_), encoding_);
}

bool LineReader::refill() {
  for (bool at_end = false; unread_.empty() && !at_end;) {
    unread_ = bytes_.next();
    at_end = unread_.empty();
    if (at_end && bytes_.damaged()) {
      throw error_at(name(), lines_read_ + 1, "the gzip data is damaged or cut short");
    }
    if (stream_decoder_) {
      stream_decoder_->decode(unread_, chunk_);
      unread_ = chunk_;
    }
  }
  return !unread_.empty();
}

void LineReader::append_or_drop(Line& line, std::string_view piece) const {
  const auto lose = [&](std::string_view text) {
    line.lost_a_quote ^= std::ranges::count(text, '"') % 2 != 0;
  };
  if (line.problem.empty()) {
    if (line.text.size() + piece.size() <= longest_line_) {
      line.text += piece;
      return;
    }
    line.problem = fmt::format("the line is longer than {} MiB", longest_line_ >> 20);
    if (!drops_long_lines_) {
      throw error_at(name(), lines_read_ + 1,
                     line.problem + " (data.max_bad_rows skips such rows)");
    }
    lose(line.text);
    line.text.assign(1, '?');  // A blank line would be no row at all.
  }
  lose(piece);
}

bool LineReader::cut_line(Line& line) {
  std::string& text = line.text;
  text.clear();
  line.problem.clear();
  line.lost_a_quote = false;
  // A line is handed over as soon as its CR arrives, so the LF of a CRLF may still be unread.
  if (std::exchange(after_carriage_return_, false) && refill()) {
    const bool is_pair = unread_.starts_with('\n');
    if (is_pair) unread_.remove_prefix(1);
    if (endings_ == Endings::kUnknown) endings_ = is_pair ? Endings::kLineFeeds : Endings::kAny;
  }
  while (refill()) {
    const size_t end = endings_ == Endings::kLineFeeds ? unread_.find('\n')
                                                       : std::ranges::find_if(unread_, [](char c) {
                                                           return c == '\n' || c == '\r';
                                                         }) - unread_.begin();
    const std::string_view piece = unread_.substr(0, end);
    append_or_drop(line, piece);
    unread_.remove_prefix(piece.size());
    if (unread_.empty()) continue;
    after_carriage_return_ = unread_.starts_with('\r');
    if (endings_ == Endings::kUnknown && !after_carriage_return_) endings_ = Endings::kLineFeeds;
    unread_.remove_prefix(1);
    return true;
  }
  // DOS tools end a file with Ctrl-Z.
  if (text.ends_with('\x1A')) text.pop_back();
  return !text.empty();
}

bool LineReader::read(Line& line) {
  if (!cut_line(line)) return false;
  line.number = ++lines_read_;
  if (!line.problem.empty()) return true;
  while (line.text.ends_with('\r')) line.text.pop_back();
  // Files that were joined with `cat` have a mark at the start of each.
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  size_t marks = 0;
  while (std::string_view(line.text).substr(marks).starts_with(kMark)) marks += kMark.size();
  line.text.erase(0, marks);
  line.problem = decode_line(line);
  if (!line.problem.empty()) mask_faults(line.text);
  return true;
}

/// Returns the line's problem.
std::string LineReader::decode_line(Line& line) {
  const Utf8Survey survey = survey_utf8(line.text);
  if (survey.is_ascii && survey.is_valid()) return {};
  if (line.text.find('\0') != std::string::npos) {
    return "the line holds a NUL byte, so it is not text; if the file is UTF-16, set data.encoding";
  }
  const bool shows_utf8 = survey.shows_utf8 && fallback_is_guess_;
  if (encoding_.empty()) {
    deciding_line_ = line.number;
    encoding_ = survey.is_valid() || shows_utf8 ? kUtf8 : fallback_encoding_;
    if (encoding_ != kUtf8) line_decoder_.emplace(encoding_);
  }
  const auto mixed = [&](std::string_view cause) {
    return fmt::format(
        "{}, but {} is{} UTF-8; save all of the file in one encoding, or set data.encoding", cause,
        deciding_line_ > 0 ? fmt::format("line {}", deciding_line_) : "an earlier line",
        line_decoder_ ? " not" : "");
  };
  const auto undecodable = [&] {
    return fmt::format("the line is not {} text; set data.encoding to the file's encoding",
                       encoding_);
  };

  if (line_decoder_) {
    if (survey.is_valid() && shows_utf8) return mixed("the line is UTF-8");
    line_decoder_->decode(line.text, decoded_);
    line.text.swap(decoded_);
    return line.text.find(Decoder::kUndecodable) == std::string::npos ? "" : undecodable();
  }
  if (survey.is_valid()) return {};
  if (stream_decoder_) return undecodable();
  std::string cause = fmt::format("byte {} (0x{:02X}) is not UTF-8", survey.first_fault + 1,
                                  static_cast<uint8_t>(line.text[survey.first_fault]));
  if (deciding_line_ == 0) return cause;
  if (deciding_line_ != line.number) return mixed(cause);
  return cause + ", though other characters of the line are; mend it, or set data.encoding";
}

}  // namespace lockstep::data
