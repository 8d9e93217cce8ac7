#pragma once

#include <deque>

#include "config/job.pb.h"
#include "trainer/data/formats/byte_reader.h"

namespace lockstep::data {

inline constexpr size_t kNowhere = std::string_view::npos;

struct Line {
  /// Valid UTF-8, without the line's ending.
  std::string text;
  /// Counted from 1. Negative after LineReader::skip_to, which loses count.
  int64_t number = 0;
  /// Why some of its bytes are not text. Empty for a sound line.
  std::string problem;
  /// For a line that was too long to keep: whether it had an odd number of double quotes.
  bool lost_a_quote = false;
  /// A file's last line may have no ending.
  bool has_ending = false;

  bool is_blank() const { return text.find_first_not_of(" \t\r") == std::string::npos; }
};

/// Streams the lines of a text file as UTF-8.
///
/// The file is in `data.encoding`, unless it starts with UTF-8's mark, and a line that is not has a
/// `problem`. Without that setting the file is UTF-8, and any other line is an error.
///
/// LF and CRLF end a line. A lone CR does so only if it ends the first line, so that a stray one
/// in the text of another file does not make two rows of one.
///
/// A line that is too long is an error, or with `data.max_bad_rows`, has a `problem` and no real
/// text. An array of JSON objects may be one endless line, so its lines come in pieces.
class LineReader {
 public:
  static constexpr size_t kLongestLine = size_t{64} << 20;
  /// For TEXT, since some corpora are a single line.
  static constexpr size_t kLongestText = size_t{1} << 30;
  /// How many lines are worth holding in memory to look ahead.
  static constexpr size_t kMostPeeked = 10'000;

  /// "-" is stdin. `settings` must outlive the reader.
  LineReader(const std::string& path, const config::Data& settings);

  /// Returns false at the end.
  bool next(Line& line);
  /// The line that `next` would give after skipping `ahead` lines, or null past the end. It is
  /// valid until `next` takes it.
  const Line* peek(size_t ahead);
  /// How far ahead the first line that is not blank is, or else the end.
  size_t first_text();
  bool has_text() { return is_parquet_ || peek(first_text()) != nullptr; }
  void skip_lines(size_t count);
  /// Goes on with the first line that starts after about `position`, which must lie ahead.
  void skip_to(uint64_t position);

  /// Whether this is a pipe, and no whole line with text has come after the next `ahead` lines.
  bool would_wait(size_t ahead = 0) const;
  /// The same, and nothing comes for a moment.
  bool has_paused(size_t ahead) const { return would_wait(ahead) && bytes_.has_paused(); }

  /// Whether each closing brace ends a piece, which has the number of its line.
  bool is_json_array() const { return is_json_array_; }
  /// By its first bytes, its name or the settings. Then it has no lines, and asking for one throws.
  bool is_parquet() const { return is_parquet_; }
  const ByteReader& bytes() const { return bytes_; }
  const std::string& name() const { return bytes_.name(); }

 private:
  enum class Endings { kUnknown, kLineFeeds, kAny };

  /// These two replace `unread_`. No bytes mean that the file has ended.
  void decode(std::string_view bytes);
  bool refill();
  void append_or_drop(Line& line, std::string_view piece) const;
  bool cut_line(Line& line);
  bool read(Line& line);
  void check_text(Line& line) const;

  const config::Data& settings_;
  ByteReader bytes_;
  /// From iconv. Null for UTF-8.
  std::unique_ptr<void, int (*)(void*)> converter_;
  /// The start of a character that the next bytes will complete.
  std::string pending_;
  std::string decoded_;
  std::string_view unread_;

  std::deque<Line> peeked_;
  int64_t next_number_ = 1;
  Endings endings_ = Endings::kUnknown;
  bool after_carriage_return_ = false;
  bool is_json_array_ = false;
  bool is_parquet_ = false;
};

/// Unlike a line, such text may hold a NUL.
bool is_valid_utf8(std::string_view text);

bool has_parquet_name(const std::string& path);

/// Takes the first word of `text`, and the spaces on both sides of it. Those include the no-break
/// spaces of web pages, and the ideographic ones of Chinese and Japanese.
std::string_view take_word(std::string_view& text);

}  // namespace lockstep::data
