#include "base/temporary_directory.h"

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/file_system.h"
#include "base/process.h"

namespace lockstep {

TemporaryDirectory::TemporaryDirectory()
    : path_(join_path(environment("TMPDIR").value_or("/tmp"), "lockstep-XXXXXX")) {
  if (::mkdtemp(path_.data()) == nullptr) {
    throw RuntimeError("cannot create {}: {}; set TMPDIR", path_, describe_errno(errno));
  }
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryDirectory::operator/(std::string_view name) const {
  return join_path(path_, name);
}

}  // namespace lockstep
