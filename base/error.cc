#include "base/error.h"

#include <cstring>
#include <new>
#include <system_error>

namespace lockstep {

Error to_error(const std::exception& exception) {
  if (const auto* ours = dynamic_cast<const Error*>(&exception)) return *ours;
  const bool out_of_memory = dynamic_cast<const std::bad_alloc*>(&exception) != nullptr;
  return {ExitCode::kFailure, out_of_memory ? "out of memory" : exception.what()};
}

std::string describe_errno(int number) {
  const char* name = strerrorname_np(number);
  return fmt::format("{} ({})", std::generic_category().message(number),
                     name != nullptr ? name : "unknown");
}

}  // namespace lockstep
