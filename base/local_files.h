#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <cstdint>
#include <span>
#include <string>
#include <utility>

// Local resources that FileSystem does not model: descriptors, a directory's identity, temporary
// files and directories, and free space.

namespace lockstep {

/// Owns a POSIX file descriptor. A negative one is empty.
class FileDescriptor {
 public:
  explicit FileDescriptor(int descriptor = -1) : descriptor_(descriptor) {}
  FileDescriptor(FileDescriptor&& other) noexcept : descriptor_(other.release()) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~FileDescriptor() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  explicit operator bool() const { return descriptor_ >= 0; }
  int get() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_;
};

/// Returns how many bytes it got, which is fewer only at the end of the file. Throws a
/// RuntimeError, which names `path`.
size_t read_at(const FileDescriptor& file, const std::string& path, int64_t offset,
               std::span<char> bytes);

/// A file with no name, which only this process can read, and which ends with it. A failure is a
/// RuntimeError that names the directory.
class ScratchFile {
 public:
  explicit ScratchFile(const std::string& directory);

  void write(int64_t offset, std::string_view bytes) const;
  void read(int64_t offset, std::span<char> bytes) const;

 private:
  std::string description_;
  FileDescriptor file_;
};

/// Tells a directory from any other that later has its path, even from a copy of it.
class DirectoryPin {
 public:
  explicit DirectoryPin(std::string path);

  /// Whether the path now leads to another directory, or to none. Storage that merely fails to
  /// answer has lost nothing.
  bool is_lost() const;
  /// Throws a RuntimeError that says so.
  [[noreturn]] void report_loss() const;

 private:
  std::string path_;
  /// While it is open, no other directory can get its number.
  FileDescriptor directory_;
  ino_t number_ = 0;
};

/// A new, private directory under TMPDIR, which is removed with all it holds.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const;

 private:
  std::string path_;
};

inline constexpr const char* kSharedMemoryDirectory = "/dev/shm";

/// Empty unless `directory`, which is /dev/shm or in TMPDIR, has less than `needed` bytes free.
/// Then it says so, and how to mend it. Libraries that fill such a place fail without naming it.
std::string find_lack_of_space(const std::string& directory, uint64_t needed);

/// The same, of whichever of TMPDIR and /dev/shm is all but full.
std::string find_full_scratch_space();

}  // namespace lockstep
