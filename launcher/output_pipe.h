#pragma once

#include <string>
#include <utility>

#include "base/clock.h"
#include "base/file_descriptor.h"

namespace lockstep::launcher {

/// Carries a child process's stdout or stderr to this one.
class OutputPipe {
 public:
  OutputPipe();

  /// A path for the child to write to. Close it once the child has started.
  std::string inlet() const { return "/proc/self/fd/" + std::to_string(inlet_.get()); }
  void close_inlet() { inlet_ = FileDescriptor(); }

  /// False once every writer has gone and all is read.
  bool is_open() const { return static_cast<bool>(outlet_); }
  int descriptor() const { return outlet_.get(); }
  /// Never waits. Holds an unfinished line back for a moment, so that ranks' lines do not mix.
  std::string read();
  /// What `read` is holding back.
  std::string take_rest() { return std::exchange(held_, {}); }
  /// The end of what has been read so far, with room for a long stack trace.
  const std::string& tail() const { return tail_; }

 private:
  FileDescriptor inlet_;
  FileDescriptor outlet_;
  std::string tail_;
  std::string held_;
  Stopwatch since_input_;
};

}  // namespace lockstep::launcher
