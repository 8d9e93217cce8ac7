#include "checkpoint/links.h"

#include <filesystem>

#include "base/error.h"
#include "base/local_path.h"

namespace lockstep::checkpoint {

namespace fs = std::filesystem;

bool is_link(const std::string& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored);
}

bool is_same_place(const std::string& first, const std::string& second) {
  std::error_code ignored;
  return fs::equivalent(first, second, ignored) || resolved(first) == resolved(second);
}

void refuse_if_dangling(const std::string& path) {
  std::error_code ignored;
  if (!is_link(path) || fs::status(path, ignored).type() != fs::file_type::not_found) return;
  throw InputError(
      "{} is a link to {}, which is not there. Bring that storage back, or if it is gone for good, "
      "remove the link",
      path, fs::read_symlink(path, ignored).string());
}

}  // namespace lockstep::checkpoint
