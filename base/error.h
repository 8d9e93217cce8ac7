#pragma once

#include <fmt/core.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <utility>

namespace lockstep {

/// What `trainer` and `launcher` return to the shell. Only kFailure is worth a restart.
enum class ExitCode {
  kFinished = 0,
  kFailure = 1,
  kBadInput = 2,
  kDiverged = 3,
  kStopped = 75,
};

/// A failure with a message for the user and the exit code that it leads to.
class Error : public std::runtime_error {
 public:
  Error(ExitCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ExitCode code() const { return code_; }

 private:
  ExitCode code_;
};

template <ExitCode Code>
class ErrorWithCode : public Error {
 public:
  template <class... Args>
  explicit ErrorWithCode(fmt::format_string<Args...> format, Args&&... args)
      : Error(Code, fmt::format(format, std::forward<Args>(args)...)) {}
};

/// The machine failed: I/O, a lost rank, a deadline. Trying again may work.
using RuntimeError = ErrorWithCode<ExitCode::kFailure>;
/// A flag, config, file or argument is wrong. Trying again would fail the same way.
using InputError = ErrorWithCode<ExitCode::kBadInput>;
/// A loss, gradient or weight is not finite.
using DivergedError = ErrorWithCode<ExitCode::kDiverged>;

/// Any exception as an Error. Those that are not ours count as runtime failures.
Error to_error(const std::exception& exception);

/// The body of a main(): runs `program`, prints the error that it throws, and returns its code.
int run_program(const std::function<ExitCode()>& program) noexcept;

/// Such as "No space left on device (ENOSPC)".
std::string describe_errno(int number);

}  // namespace lockstep
