#include "base/error.h"

#include <cstring>
#include <new>
#include <system_error>

#include "base/log.h"
#include "base/text.h"

namespace lockstep {

Error to_error(const std::exception& exception) {
  if (const auto* ours = dynamic_cast<const Error*>(&exception)) return *ours;
  const bool out_of_memory = dynamic_cast<const std::bad_alloc*>(&exception) != nullptr;
  return {ExitCode::kFailure, out_of_memory ? "out of memory" : exception.what()};
}

int run_program(const std::function<ExitCode()>& program) noexcept {
  try {
    const ExitCode code = program();
    write_output("");  // What is still buffered would otherwise be lost without a word.
    return static_cast<int>(code);
  } catch (const std::exception& exception) {
    const Error error = to_error(exception);
    log::write(log::Level::kError, error.what());
    return static_cast<int>(error.code());
  }
}

std::string describe_errno(int number) {
  const char* name = strerrorname_np(number);
  return fmt::format("{} ({})", std::generic_category().message(number),
                     name != nullptr ? name : "unknown");
}

}  // namespace lockstep
