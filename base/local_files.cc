#include "base/local_files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/file_system.h"
#include "base/process.h"
#include "base/text.h"

namespace lockstep {

size_t read_at(const FileDescriptor& file, const std::string& path, int64_t offset,
               std::span<char> bytes) {
  size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t got = TEMP_FAILURE_RETRY(::pread(file.get(), &bytes[done], bytes.size() - done,
                                                   offset + static_cast<int64_t>(done)));
    if (got < 0) throw RuntimeError("cannot read {}: {}", path, describe_errno(errno));
    if (got == 0) break;
    done += got;
  }
  return done;
}

ScratchFile::ScratchFile(const std::string& directory)
    : description_("a scratch file in " + directory) {
  // Network file systems lack O_TMPFILE.
  std::string path = join_path(directory, std::string(kDraftPrefix) + "XXXXXX");
  file_ = FileDescriptor(::mkostemp(path.data(), O_CLOEXEC));
  if (!file_ || ::unlink(path.c_str()) != 0)
    throw RuntimeError("cannot create {}: {}", description_, describe_errno(errno));
}

void ScratchFile::write(int64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t done =
        TEMP_FAILURE_RETRY(::pwrite(file_.get(), bytes.data(), bytes.size(), offset));
    if (done < 0) throw RuntimeError("cannot write {}: {}", description_, describe_errno(errno));
    bytes.remove_prefix(done);
    offset += done;
  }
}

void ScratchFile::read(int64_t offset, std::span<char> bytes) const {
  if (read_at(file_, description_, offset, bytes) != bytes.size())
    throw RuntimeError("{} has lost its end", description_);
}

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

std::string find_lack_of_space(const std::string& directory, uint64_t needed) {
  struct statvfs space = {};
  // A file system without a limit reports a total of zero.
  if (::statvfs(directory.c_str(), &space) != 0 || space.f_blocks == 0) return "";
  const bool is_out_of_inodes = space.f_files > 0 && space.f_favail == 0;
  const uint64_t free = is_out_of_inodes ? 0 : space.f_bavail * space.f_frsize;
  if (free >= needed) return "";
  return fmt::format("{} on {} has only {} of free space; make room, or {}", directory, host_name(),
                     format_bytes(free),
                     directory == kSharedMemoryDirectory ? "give the container a larger --shm-size"
                                                         : "set TMPDIR to another folder");
}

std::string find_full_scratch_space() {
  constexpr uint64_t kNextToNothing = 8 << 20;
  const std::string lack =
      find_lack_of_space(environment("TMPDIR").value_or("/tmp"), kNextToNothing);
  return lack.empty() ? find_lack_of_space(kSharedMemoryDirectory, kNextToNothing) : lack;
}

}  // namespace lockstep
