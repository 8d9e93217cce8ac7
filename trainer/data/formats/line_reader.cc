#include "trainer/data/formats/line_reader.h"

#include <iconv.h>
#include <utf8proc.h>

#include <algorithm>

#include "base/text.h"
#include "trainer/data/formats/byte_reader.h"

namespace lockstep::data {
namespace {

constexpr std::string_view kMark = "\xEF\xBB\xBF";

/// Names the binary files that people take for data files, rather than their first odd byte.
void refuse_binary(const std::string& name, std::string_view start) {
  using std::operator""sv;
  constexpr std::pair<std::string_view, std::string_view> kSignatures[] = {
      {"PK\x03\x04", "a zip archive or a workbook; unpack it, or save the sheet as CSV"},
      {"\xD0\xCF\x11\xE0", "an Excel workbook; save the sheet as CSV"},
      {"ARROW1\0\0"sv, "an Arrow or Feather file; save it as Parquet"},
      {"\3757zXZ", "packed with xz; unpack it, or use gzip or zstd"},
      {"BZh91AY&SY", "packed with bzip2; unpack it, or use gzip or zstd"}};
  for (const auto& [signature, kind] : kSignatures) {
    if (start.starts_with(signature)) throw InputError("{} is {}", name, kind);
  }
  constexpr size_t kTarSignatureAt = 257;
  if (start.size() > kTarSignatureAt && start[kTarSignatureAt - 1] == 0 &&
      start.substr(kTarSignatureAt).starts_with("ustar")) {
    throw InputError("{} is a tar archive; unpack it", name);
  }
}

/// The first byte that is NUL or not UTF-8.
size_t find_fault(std::string_view text) {
  // Most lines are ASCII, and this loop vectorizes.
  uint8_t high_bits = 0;
  for (const char byte : text) high_bits |= byte | (byte - 1);
  for (size_t i = 0; high_bits >= 0x80 && i < text.size(); ++i) {
    if (static_cast<signed char>(text[i]) > 0) continue;
    utf8proc_int32_t character = 0;
    const auto* const bytes = reinterpret_cast<const utf8proc_uint8_t*>(&text[i]);
    const auto length = utf8proc_iterate(bytes, std::ssize(text.substr(i)), &character);
    if (character <= 0) return i;
    i += length - 1;
  }
  return kNowhere;
}

size_t space_length(std::string_view text) {
  if (text.starts_with(' ') || text.starts_with('\t') || text.starts_with('\r')) return 1;
  if (text.starts_with("\xC2\xA0")) return 2;
  return text.starts_with("\xE3\x80\x80") ? 3 : 0;
}

}  // namespace

LineReader::LineReader(const std::string& path, const config::Data& settings)
    : settings_(settings), bytes_(path), converter_(nullptr, iconv_close) {
  std::string start;
  while (start.size() <= kMark.size() && !start.ends_with('\n') && refill()) {
    start += std::exchange(unread_, {});
  }
  refuse_binary(name(), start);
  // The name counts too, so that a file whose start is damaged is not blamed for its encoding.
  is_parquet_ = start.starts_with("PAR1\x15") || start.starts_with("PARE\x15") ||
                (settings.format() == config::Data::PARQUET && !start.empty()) ||
                (has_parquet_name(name()) && (settings.format() == config::Data::AUTO ||
                                              settings.format() == config::Data::PARQUET));
  if (!settings.encoding().empty() && !start.starts_with(kMark)) {
    iconv_t converter = iconv_open("UTF-8", settings.encoding().c_str());
    if (reinterpret_cast<intptr_t>(converter) == -1) {
      throw InputError("data.encoding: {} is not one of the names that `iconv -l` lists",
                       quote(settings.encoding()));
    }
    converter_.reset(converter);
    decode(start);
  } else {
    unread_ = decoded_ = std::move(start);
  }
  const std::string_view text = trim(unread_.substr(unread_.starts_with(kMark) ? kMark.size() : 0));
  is_json_array_ = text.starts_with('[') && trim(text.substr(1)).starts_with('{') &&
                   (settings.format() == config::Data::JSONL ||
                    (settings.format() == config::Data::AUTO && settings.columns().empty()));
}

bool LineReader::next(Line& line) {
  if (peeked_.empty()) return read(line);
  line = std::move(peeked_.front());
  peeked_.pop_front();
  return true;
}

const Line* LineReader::peek(size_t ahead) {
  for (Line line; peeked_.size() <= ahead; peeked_.push_back(std::exchange(line, {}))) {
    if (!read(line)) return nullptr;
  }
  return &peeked_[ahead];
}

size_t LineReader::first_text() {
  size_t ahead = 0;
  while (peek(ahead) != nullptr && peek(ahead)->is_blank()) {
    if (++ahead == kMostPeeked) skip_lines(std::exchange(ahead, 0));
  }
  return ahead;
}

void LineReader::skip_lines(size_t count) {
  for (Line line; count > 0; --count) next(line);
}

void LineReader::skip_to(uint64_t position) {
  peeked_.clear();
  after_carriage_return_ = false;
  next_number_ = INT64_MIN;
  bytes_.seek_ahead(position);
  do {
    unread_ = {};
  } while (refill() && bytes_.position() < position);
  Line torn;
  cut_line(torn);
}

bool LineReader::would_wait(size_t ahead) const {
  for (; ahead < peeked_.size(); ++ahead) {
    if (!peeked_[ahead].is_blank()) return false;
  }
  const size_t start = unread_.find_first_not_of(" \t\r\n");
  return bytes_.is_pipe() &&
         unread_.find_first_of(is_json_array_ ? "}" : "\r\n", start) == kNowhere;
}

void LineReader::decode(std::string_view bytes) {
  constexpr char kUndecodable = '\xFF';  // It is never part of UTF-8.
  const std::string name = ascii_lower(settings_.encoding());
  size_t unit = name.starts_with("utf-16") ? 2 : 1;
  if (name.starts_with("utf-32")) unit = 4;
  decoded_.clear();
  pending_ += bytes;
  char* in = pending_.data();
  size_t in_left = pending_.size();
  for (bool done = false; !done;) {
    char buffer[1 << 14];
    char* out = buffer;
    size_t out_left = sizeof buffer;
    // Without input, iconv gives up a letter that it held back in case an accent followed.
    const auto result =
        iconv(converter_.get(), bytes.empty() ? nullptr : &in, &in_left, &out, &out_left);
    const int error = result == SIZE_MAX ? errno : 0;
    done = error != E2BIG && error != EILSEQ;
    decoded_.append(buffer, out);
    if (error != EILSEQ) continue;
    decoded_ += kUndecodable;
    in += std::min(unit, in_left);
    in_left -= std::min(unit, in_left);
  }
  pending_.erase(0, pending_.size() - in_left);
  if (bytes.empty() && !std::exchange(pending_, {}).empty()) decoded_ += kUndecodable;
  unread_ = decoded_;
}

bool LineReader::refill() {
  for (bool at_end = false; unread_.empty() && !at_end;) {
    unread_ = bytes_.next();
    at_end = unread_.empty();
    if (const std::string_view damage = at_end ? bytes_.damage() : ""; !damage.empty()) {
      throw error_at(name(), next_number_, damage);
    }
    if (converter_) decode(unread_);
  }
  return !unread_.empty();
}

void LineReader::append_or_drop(Line& line, std::string_view piece) const {
  const size_t longest = settings_.format() == config::Data::TEXT ? kLongestText : kLongestLine;
  line.text += piece;
  if (line.text.size() <= longest && line.problem.empty()) return;
  line.problem = fmt::format("the line is longer than {} MiB", longest >> 20);
  // Unless it can be skipped there is no use in looking for its end, which may never come.
  if (settings_.max_bad_rows() == 0) {
    throw error_at(name(), next_number_, line.problem + " (data.max_bad_rows skips such rows)");
  }
  if (std::ranges::count(line.text, '"') % 2 != 0) line.lost_a_quote = !line.lost_a_quote;
  line.text.assign(1, '?');  // A blank line would be no row at all.
}

bool LineReader::cut_line(Line& line) {
  line.text.clear();
  line.problem.clear();
  line.lost_a_quote = false;
  line.has_ending = false;
  line.number = next_number_;
  // A line is handed over as soon as its CR arrives, so the LF of a CRLF may still be unread.
  if (std::exchange(after_carriage_return_, false) && refill()) {
    const bool is_pair = unread_.starts_with('\n');
    if (is_pair) unread_.remove_prefix(1);
    if (endings_ == Endings::kUnknown) endings_ = is_pair ? Endings::kLineFeeds : Endings::kAny;
  }
  const auto is_end = [&](char c) {
    return c == '\n' || c == '\r' || (is_json_array_ && c == '}');
  };
  while (refill()) {
    const size_t end = endings_ == Endings::kLineFeeds && !is_json_array_
                           ? std::min(unread_.find('\n'), unread_.size())
                           : std::ranges::find_if(unread_, is_end) - unread_.begin();
    append_or_drop(line, unread_.substr(0, end));
    unread_.remove_prefix(end);
    if (unread_.empty()) continue;
    const char ending = unread_[0];
    unread_.remove_prefix(1);
    if (ending == '}') line.text += ending;
    if (ending != '}') ++next_number_;
    line.has_ending = true;
    after_carriage_return_ = ending == '\r';
    if (endings_ == Endings::kUnknown && ending == '\n') endings_ = Endings::kLineFeeds;
    return true;
  }
  // DOS tools end a file with Ctrl-Z.
  if (line.text.ends_with('\x1A')) line.text.pop_back();
  return !line.text.empty();
}

bool LineReader::read(Line& line) {
  if (is_parquet_) {
    throw InputError(
        "{} is a Parquet file, but is read as text; data.format must be PARQUET or unset, and the "
        "parts of a glob must have one format",
        name());
  }
  if (!cut_line(line)) return false;
  while (line.text.ends_with('\r')) line.text.pop_back();
  // Files that were joined with `cat` have a mark at the start of each.
  size_t marks = 0;
  while (std::string_view(line.text).substr(marks).starts_with(kMark)) marks += kMark.size();
  line.text.erase(0, marks);
  check_text(line);
  return true;
}

void LineReader::check_text(Line& line) const {
  const size_t fault = find_fault(line.text);
  if (fault == kNowhere) return;
  const bool is_nul = line.text[fault] == 0;
  const bool is_named = !settings_.encoding().empty();
  line.problem =
      is_nul ? "the line holds a NUL byte; if the file is UTF-16, say so with data.encoding or "
               "--encoding, and if it holds token ids, with data.format=TOKENS"
             : fmt::format(
                   "the line is not {} text; name the file's encoding with data.encoding or "
                   "--encoding, such as Windows-1252, Windows-1251, GBK, Shift_JIS or UTF-16",
                   converter_ ? settings_.encoding() : "UTF-8");
  // To skip such lines would drop all rows with an accent. A NUL on the first one means UTF-16.
  if (is_nul ? line.number == 1 : !is_named) throw error_at(name(), line.number, line.problem);
  std::ranges::replace_if(line.text, [](signed char byte) { return byte <= 0; }, '?');
}

bool is_valid_utf8(std::string_view text) {
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view piece = rest.substr(0, rest.find('\0'));
    if (find_fault(piece) != kNowhere) return false;
    rest.remove_prefix(std::min(piece.size() + 1, rest.size()));
  }
  return true;
}

bool has_parquet_name(const std::string& path) { return ascii_lower(path).ends_with(".parquet"); }

std::string_view take_word(std::string_view& text) {
  while (const size_t length = space_length(text)) text.remove_prefix(length);
  size_t end = 0;
  while (end < text.size() &&
         (static_cast<signed char>(text[end]) > ' ' || space_length(text.substr(end)) == 0)) {
    ++end;
  }
  const std::string_view word = text.substr(0, end);
  text.remove_prefix(end);
  while (const size_t length = space_length(text)) text.remove_prefix(length);
  return word;
}

}  // namespace lockstep::data
