#include "launcher/output_pipe.h"

#include <fcntl.h>

#include <array>
#include <cerrno>

#include "base/error.h"

namespace lockstep::launcher {

OutputPipe::OutputPipe() {
  std::array<int, 2> ends = {};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw RuntimeError("cannot make a pipe: {}", describe_errno(errno));
  }
  outlet_ = FileDescriptor(ends[0]);
  inlet_ = FileDescriptor(ends[1]);
  ::fcntl(outlet_.get(), F_SETFL, O_NONBLOCK);
}

std::string OutputPipe::read() {
  constexpr size_t kTailBytes = size_t{1} << 16;
  constexpr Seconds kLongestHold{0.1};
  if (!is_open()) return "";
  std::array<char, 65536> chunk = {};
  const ssize_t got = ::read(outlet_.get(), chunk.data(), chunk.size());
  if (got == 0) outlet_ = FileDescriptor();
  if (got <= 0) return got == 0 || since_input_.elapsed() > kLongestHold ? take_rest() : "";
  tail_.append(chunk.data(), got);
  if (tail_.size() > 2 * kTailBytes) tail_.erase(0, tail_.size() - kTailBytes);
  since_input_ = {};
  std::string lines = take_rest().append(chunk.data(), got);
  const size_t whole = lines.find_last_of("\r\n") + 1;
  if (lines.size() - whole < chunk.size()) {
    held_ = lines.substr(whole);
    lines.resize(whole);
  }
  return lines;
}

}  // namespace lockstep::launcher
