#include "base/process.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>

#include "base/build_id.inc"

namespace lockstep {

std::string build_id() { return LOCKSTEP_BUILD_ID; }

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name = {};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string executable_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  return value;
}

void set_default_environment(const char* name, const std::string& value) {
  ::setenv(name, value.c_str(), /*replace=*/0);
}

}  // namespace lockstep
