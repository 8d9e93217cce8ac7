#include "tests/support/checks.h"

#include "base/file_system.h"

namespace lockstep {

std::string error_of(const std::function<void()>& action, ExitCode code) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(static_cast<int>(error.code()), static_cast<int>(code)) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

std::string read_file(const std::string& path) { return local_file_system().read(path); }

std::string write_file(const std::string& path, std::string_view content) {
  local_file_system().open(path, FileSystem::Mode::kTruncate)->append(content);
  return path;
}

void damage_file(const std::string& path) {
  std::string content = read_file(path);
  content.at(content.size() / 2) ^= 1;
  write_file(path, content);
}

}  // namespace lockstep
