#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"

struct gzFile_s;

namespace lockstep::data {

/// "train.csv:12: <cause>"
InputError error_at(const std::string& path, int64_t line, std::string_view cause);

/// Streams the lines of a UTF-8 file, which may be gzipped, may start with a byte order mark, and
/// may end its lines with LF, CRLF or CR. Bad content is an InputError with the file and line.
class LineReader {
 public:
  static constexpr size_t kLongestLine = size_t{64} << 20;

  /// "-" is stdin.
  explicit LineReader(const std::string& path);

  /// The next line, without its ending. It is valid until the next call.
  std::optional<std::string_view> next();

  /// As messages name it.
  const std::string& path() const { return path_; }
  /// Of the line last returned, counted from 1.
  int64_t line_number() const { return line_number_; }

 private:
  /// Appends more of the file to the buffer. Returns false at its end.
  bool refill();
  void check_text(std::string_view line) const;

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::string buffer_;
  size_t consumed_ = 0;
  int64_t line_number_ = 0;
};

}  // namespace lockstep::data
