#include "trainer/data/formats/file_stamp.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/file_descriptor.h"

namespace lockstep::data {

std::optional<FileStamp> FileStamp::of(int descriptor) {
  struct stat info = {};
  if (::fstat(descriptor, &info) != 0 || (!S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode))) {
    return std::nullopt;
  }
  const auto since_epoch = [](timespec time) {
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  return FileStamp{info.st_ino, static_cast<uint64_t>(info.st_size), since_epoch(info.st_mtim),
                   since_epoch(info.st_ctim)};
}

std::optional<FileStamp> FileStamp::of(const std::string& path) {
  const FileDescriptor file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  return file ? of(file.get()) : std::nullopt;
}

}  // namespace lockstep::data
