#include "base/directory_pin.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/error.h"

namespace lockstep {

DirectoryPin::DirectoryPin(std::string path)
    : path_(std::move(path)),
      directory_(::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  struct stat info = {};
  if (!directory_ || ::fstat(directory_.get(), &info) != 0) {
    throw RuntimeError("cannot open {}: {}", path_, describe_errno(errno));
  }
  number_ = info.st_ino;
}

bool DirectoryPin::is_lost() const {
  struct stat info = {};
  if (::stat(path_.c_str(), &info) != 0) return errno == ENOENT || errno == ENOTDIR;
  return info.st_ino != number_;
}

void DirectoryPin::report_loss() const {
  throw RuntimeError(
      "{} was deleted, moved away or replaced while this job ran, so the job ends and writes "
      "nothing more there",
      path_);
}

}  // namespace lockstep
