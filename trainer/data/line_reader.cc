#include "trainer/data/line_reader.h"

#include <unistd.h>
#include <utf8proc.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>

#include "base/text.h"

namespace lockstep::data {

InputError error_at(const std::string& path, int64_t line, std::string_view cause) {
  return InputError("{}:{}: {}", path, line, cause);
}

LineReader::LineReader(const std::string& path)
    : path_(path == "-" ? "stdin" : path),
      file_(path == "-" ? gzdopen(::dup(STDIN_FILENO), "rb") : gzopen(path.c_str(), "rbe"),
            gzclose) {
  if (!file_) throw InputError("cannot open {}: {}", path_, describe_errno(errno));
  refill();
  if (buffer_.starts_with("\xEF\xBB\xBF")) consumed_ = 3;
}

bool LineReader::refill() {
  constexpr int kChunk = 1 << 18;
  buffer_.erase(0, std::exchange(consumed_, 0));
  const size_t kept = buffer_.size();
  if (kept > kLongestLine) {
    throw error_at(path_, line_number_ + 1,
                   "the line is longer than " + format_bytes(kLongestLine));
  }
  buffer_.resize(kept + kChunk);
  const int got = gzread(file_.get(), &buffer_[kept], kChunk);
  int status = Z_OK;
  gzerror(file_.get(), &status);
  if (status == Z_ERRNO && errno == EISDIR) throw InputError("{} is a directory", path_);
  if (status == Z_ERRNO) throw RuntimeError("cannot read {}: {}", path_, describe_errno(errno));
  if (status != Z_OK)
    throw error_at(path_, line_number_ + 1, "the gzip data is damaged or cut short");
  buffer_.resize(kept + got);
  return got > 0;
}

std::optional<std::string_view> LineReader::next() {
  std::string_view rest;
  size_t length = 0;
  for (bool more = true;; more = refill()) {
    rest = std::string_view(buffer_).substr(consumed_);
    while (length < rest.size() && rest[length] != '\n' && rest[length] != '\r') ++length;
    // One byte past the ending must be in view, to tell CR from CRLF.
    if (length + 1 < rest.size() || !more) break;
  }
  if (rest.empty()) return std::nullopt;
  consumed_ += std::min(length + (rest.substr(length).starts_with("\r\n") ? 2 : 1), rest.size());
  ++line_number_;
  check_text(rest.substr(0, length));
  return rest.substr(0, length);
}

void LineReader::check_text(std::string_view line) const {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(line.data());
  for (int64_t i = 0; i < std::ssize(line);) {
    utf8proc_int32_t code_point = bytes[i];
    const int64_t length =
        code_point < 0x80 ? 1 : utf8proc_iterate(bytes + i, std::ssize(line) - i, &code_point);
    if (length < 0 || code_point == 0) {
      throw error_at(path_, line_number_,
                     fmt::format("byte {} (0x{:02X}) is not UTF-8 text; save the file as UTF-8",
                                 i + 1, bytes[i]));
    }
    i += length;
  }
}

}  // namespace lockstep::data
