#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "config/job.pb.h"
#include "trainer/data/formats/byte_reader.h"
#include "trainer/data/formats/encoding.h"

namespace lockstep::data {

struct Line {
  /// Valid UTF-8, without the line's ending.
  std::string text;
  /// Counted from 1. Negative after LineReader::skip_to, which loses count.
  int64_t number = 0;
  /// Why some of its bytes are not text. Empty for a sound line.
  std::string problem;
  /// For a line that was too long to keep: whether it had an odd number of double quotes.
  bool lost_a_quote = false;

  bool is_blank() const { return text.find_first_not_of(" \t\r") == std::string::npos; }
};

/// Streams the lines of a text file as UTF-8.
///
/// A byte order mark gives the encoding, or else `data.encoding` does. Failing both, it is UTF-16
/// if the zero bytes say so, and otherwise the first line that is not ASCII decides between UTF-8
/// and `data.fallback_encoding`. A later line that contradicts it has a `problem`.
///
/// LF and CRLF end a line. A lone CR does so only if it ends the first line, so that a stray one
/// in the text of another file does not make two rows of one.
///
/// A line that is too long is an error, or with `data.max_bad_rows`, has a `problem` and no real
/// text.
class LineReader {
 public:
  static constexpr size_t kLongestLine = size_t{64} << 20;
  /// For TEXT, since some corpora are a single line.
  static constexpr size_t kLongestText = size_t{1} << 30;

  /// "-" is stdin.
  LineReader(const std::string& path, const config::Data& settings);

  /// Returns false at the end.
  bool next(Line& line);
  /// The line that `next` would give after skipping `ahead` lines, or null past the end. It is
  /// valid until `next` takes it.
  const Line* peek(size_t ahead);
  /// Whether this is a pipe, and no whole line that is not blank has been taken from it yet.
  bool would_wait() const;
  void skip_lines(size_t count);
  void skip_blank_lines();

  /// How far the reading has come in the stored file, to within a buffer.
  uint64_t position() const { return bytes_.position(); }
  /// Goes on with the first line that starts after about `position`, which must lie ahead.
  void skip_to(uint64_t position);

  void set_longest_line(size_t bytes) { longest_line_ = bytes; }
  /// Empty unless the encoding is a guess.
  std::string warning() const;
  /// As messages name it.
  const std::string& name() const { return bytes_.name(); }

 private:
  enum class Endings { kUnknown, kLineFeeds, kAny };

  /// Replaces `unread_`. Returns false at the end.
  bool refill();
  /// Sets all of `line` but its number.
  bool cut_line(Line& line);
  void append_or_drop(Line& line, std::string_view piece) const;
  bool read(Line& line);
  std::string decode_line(Line& line);

  ByteReader bytes_;
  size_t longest_line_ = kLongestLine;
  /// Otherwise there is no use in looking for the end of one, which may never come.
  bool drops_long_lines_;
  std::deque<Line> peeked_;
  int64_t lines_read_ = 0;

  std::string chunk_;
  std::string_view unread_;
  Endings endings_ = Endings::kUnknown;
  bool after_carriage_return_ = false;

  std::string fallback_encoding_;
  /// Otherwise the fallback is the user's, whose text may well look like UTF-8 in places.
  bool fallback_is_guess_;
  /// Empty while the lines have been ASCII.
  std::string encoding_;
  /// The line that showed the encoding, or 0 if it was known from the start.
  int64_t deciding_line_ = 0;
  /// An encoding known from the start is decoded before lines are cut, and a detected one after.
  std::optional<Decoder> stream_decoder_;
  std::optional<Decoder> line_decoder_;
  std::string decoded_;
};

}  // namespace lockstep::data
