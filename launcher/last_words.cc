#include "launcher/last_words.h"

#include <algorithm>
#include <initializer_list>

#include "base/text.h"

namespace lockstep::launcher {
namespace {

using Phrases = std::initializer_list<std::string_view>;

bool starts_with_any(std::string_view text, Phrases starts) {
  return std::ranges::any_of(starts, [&](auto start) { return text.starts_with(start); });
}

bool holds_any(std::string_view text, Phrases parts) {
  return std::ranges::any_of(parts,
                             [&](auto part) { return text.find(part) != std::string_view::npos; });
}

/// Without the "[rank3]: " that PyTorch puts before each line.
std::string_view without_rank(std::string_view line) {
  const size_t end = line.find("]:");
  if (!line.starts_with("[rank") || end == std::string_view::npos) return line;
  line.remove_prefix(end + 2);
  return line.substr(line.starts_with(' ') ? 1 : 0);
}

/// Such as "error: no input", "FATAL: out of range" or "torch.OutOfMemoryError: 2 GiB".
bool is_error_message(std::string_view line) {
  const std::string label = ascii_lower(line.substr(0, line.find_first_of(": ")));
  const bool has_colon = line.substr(label.size()).starts_with(':');
  return label == "fatal" || (has_colon && (label == "panic" || label.ends_with("error") ||
                                            label.ends_with("exception")));
}

/// A warning, a frame of a stack, or what Open MPI prints whatever the cause.
bool is_aside(std::string_view line) {
  const bool is_glog_warning =
      line.find('W') < 2 && line.substr(line.find('W') + 1).find_first_of("0123456789") == 0;
  return is_glog_warning || holds_any(ascii_lower(line), {"warning", "[warn]", " warn "}) ||
         starts_with_any(line, {" ", "\t", "frame #", "Exception raised from", "note: ", "***",
                                "---", "Extension modules:"}) ||
         holds_any(line, {"Local abort before MPI_INIT"});
}

/// Reads stderr line by line.
class ErrorReader {
 public:
  void read(std::string_view line) {
    if (trim(line).empty()) return;
    last_line_ = line;
    if (starts_with_any(line,
                        {"Exception ignored", "Error in atexit", "Exception in thread Thread"})) {
      is_survived_ = true;
    } else if (line.starts_with("Traceback (most recent call last)")) {
      is_in_traceback_ = true;
    } else if (trim(line).starts_with("what():")) {
      note_error(trim(trim(line).substr(std::string_view("what():").size())));
    } else if (is_in_traceback_ ? !line.starts_with(' ') : is_error_message(line)) {
      if (!is_survived_) note_error(line);
      is_in_traceback_ = is_survived_ = false;
    } else if (!is_aside(line)) {
      is_survived_ = false;
      note_remark(line);
    }
  }

  std::string summary() const {
    if (error_.empty()) return shortened(remark_.empty() ? trim(last_line_) : remark_);
    return shortened(error_) + (remark_.empty() ? "" : " [...] " + shortened(remark_));
  }

 private:
  static std::string shortened(std::string_view line) {
    constexpr size_t kLongestLine = 600;
    return std::string(line.substr(0, kLongestLine)) + (line.size() > kLongestLine ? "..." : "");
  }

  void note_error(std::string_view line) {
    error_ = trim(line);
    remark_ = {};
    remarks_since_error_ = 0;
  }

  void note_remark(std::string_view line) {
    // A program that has said so much more has got over its error.
    constexpr int kMostRemarks = 50;
    remark_ = trim(line);
    if (++remarks_since_error_ > kMostRemarks) error_ = {};
  }

  std::string_view error_;
  /// The last plain line after `error_`.
  std::string_view remark_;
  std::string_view last_line_;
  int remarks_since_error_ = 0;
  bool is_in_traceback_ = false;
  /// Python has announced an exception that does not end the program.
  bool is_survived_ = false;
};

}  // namespace

std::string last_words(std::string_view errors) {
  ErrorReader reader;
  while (!errors.empty()) {
    const std::string_view line = errors.substr(0, errors.find_first_of("\r\n"));
    reader.read(without_rank(line));
    errors.remove_prefix(std::min(line.size() + 1, errors.size()));
  }
  return reader.summary();
}

bool tells_of_lost_peer(std::string_view words) {
  // As gloo, NCCL and PyTorch's store put it.
  return holds_any(words, {"Connection closed by peer", "Connection reset by peer",
                           "remote process exited", "Connection was likely closed"});
}

}  // namespace lockstep::launcher
