#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "base/file_system.h"

namespace lockstep {

/// A file system that knows what has been synced, and can fail any call that changes it.
class MemoryFileSystem final : public FileSystem {
 public:
  enum class Crash {
    kProcessKilled,    // Everything written stays.
    kPowerLost,        // Only what was synced stays.
    kNamesOutranData,  // All names stay, but only synced content.
  };

  /// Runs before each call that changes something, and may throw to fail it.
  std::function<void(std::string_view call, const std::string& path)> before_change;

  /// What a machine would find if it crashed now.
  std::unique_ptr<MemoryFileSystem> after(Crash crash) const;

  Kind kind(const std::string& path) override;
  std::string read(const std::string& path) override;
  std::vector<std::string> list(const std::string& directory) override;
  std::unique_ptr<WritableFile> open(const std::string& path, Mode mode) override;
  void make_directory(const std::string& path) override;
  void rename(const std::string& from, const std::string& to) override;
  bool remove(const std::string& path) override;
  void sync_directory(const std::string& path) override;

 private:
  class File;
  struct Inode {
    bool is_directory = true;
    std::string content;
    std::string synced_content;
    std::map<std::string, std::shared_ptr<Inode>> entries;
    std::map<std::string, std::shared_ptr<Inode>> synced_entries;
  };

  static std::shared_ptr<Inode> survivor(const Inode& inode, Crash crash);
  std::shared_ptr<Inode> find(const std::string& path) const;
  Inode& existing(const std::string& path) const;
  std::unique_lock<std::recursive_mutex> begin_change(std::string_view call,
                                                      const std::string& path);

  mutable std::recursive_mutex mutex_;
  std::shared_ptr<Inode> root_ = std::make_shared<Inode>();
};

}  // namespace lockstep
