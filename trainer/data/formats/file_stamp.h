#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

namespace lockstep::data {

/// What tells one version of a file or directory from another, without reading it. Times are since
/// the epoch, by the file system's clock.
struct FileStamp {
  uint64_t inode = 0;
  uint64_t size = 0;
  /// The mtime, which a user can set, and the ctime, which nobody can.
  std::chrono::nanoseconds modified{};
  std::chrono::nanoseconds changed{};

  bool operator==(const FileStamp&) const = default;

  /// Empty for a pipe or a device, and on an error, which is left in errno.
  static std::optional<FileStamp> of(int descriptor);
  /// Opens the file, which makes NFS ask its server. It must not be a pipe that is yet to be read.
  static std::optional<FileStamp> of(const std::string& path);
};

}  // namespace lockstep::data
