#pragma once

#include <functional>

#include "base/file_system.h"

namespace lockstep {

/// Makes `files` keep the contract of FileSystem on NFS, which departs from it in two ways:
///
/// - A client remembers for up to a minute that a name is missing, though another host has made it
///   since. Here a name is missing only if it still is once its directory has been refreshed.
/// - A file that is removed while this host has it open stays, as `.nfs` and a number, and refuses
///   to be removed again. Here it is not listed, and its directory stays until a later `remove`.
class NfsTolerantFileSystem final : public FileSystem {
 public:
  /// Makes the client ask the server whether a directory has changed. Does not throw.
  using Refresh = std::function<void(const std::string& directory)>;

  NfsTolerantFileSystem(FileSystem& files, Refresh refresh)
      : files_(files), refresh_(std::move(refresh)) {}

  Kind kind(const std::string& path) override;
  std::string read(const std::string& path) override;
  std::vector<std::string> list(const std::string& directory) override;
  std::unique_ptr<WritableFile> open(const std::string& path, Mode mode) override;
  void make_directory(const std::string& path) override;
  void rename(const std::string& from, const std::string& to) override;
  bool remove(const std::string& path) override;
  void sync_directory(const std::string& path) override;
  uint64_t size(const std::string& path) override;
  std::string read_from(const std::string& path, uint64_t offset) override;
  void truncate(const std::string& path, uint64_t size) override;

 private:
  void look_up(const std::string& path);

  FileSystem& files_;
  Refresh refresh_;
};

}  // namespace lockstep
