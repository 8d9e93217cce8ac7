#pragma once

#include <set>
#include <utility>

#include "base/error.h"
#include "base/file_system.h"

namespace lockstep {

/// One host's view of `server`, with the two habits of NFS that NfsTolerantFileSystem makes up for.
/// It remembers a missing name until its directory is refreshed or listed, which is the worst case.
/// For one thread at a time.
class NfsClient final : public FileSystem {
 public:
  explicit NfsClient(FileSystem& server) : server_(server) {}

  /// This host's files as the programs get them.
  FileSystem& tolerant() { return tolerant_; }

  /// A process on this host opens the file at `path`, and keeps it open until `close_all`.
  void keep_open(const std::string& path) { open_files_.insert(path); }
  void close_all() {
    for (const std::string& path : std::exchange(open_files_, {})) {
      if (base_name(path).starts_with(".nfs")) server_.remove(path);
    }
  }

  Kind kind(const std::string& path) override {
    const std::string parent = parent_path(path);
    if (parent != path && kind(parent) == Kind::kMissing) return Kind::kMissing;
    if (!server_.exists(path)) missing_.insert(path);
    return missing_.contains(path) ? Kind::kMissing : server_.kind(path);
  }

  std::string read(const std::string& path) override { return server_.read(found(path)); }

  std::vector<std::string> list(const std::string& directory) override {
    refresh(found(directory));
    return server_.list(directory);
  }

  std::unique_ptr<WritableFile> open(const std::string& path, Mode mode) override {
    return server_.open(to_make(path), mode);
  }

  void make_directory(const std::string& path) override { server_.make_directory(to_make(path)); }

  void rename(const std::string& from, const std::string& to) override {
    server_.rename(found(from), to_make(to));
    for (const std::string& path : std::exchange(open_files_, {})) {
      const bool has_moved = path == from || path.starts_with(from + "/");
      open_files_.insert(has_moved ? to + path.substr(from.size()) : path);
    }
  }

  bool remove(const std::string& path) override {
    if (!open_files_.contains(path)) return server_.remove(found(path));
    if (base_name(path).starts_with(".nfs")) throw RuntimeError("{} is busy", path);
    rename(path, join_path(parent_path(path), fmt::format(".nfs{:024x}", ++removed_files_)));
    return true;
  }

  void sync_directory(const std::string& path) override { server_.sync_directory(found(path)); }

 private:
  void refresh(const std::string& directory) {
    std::erase_if(missing_,
                  [&](const std::string& path) { return parent_path(path) == directory; });
  }

  std::string found(const std::string& path) {
    if (!exists(path)) throw RuntimeError("{} does not exist", path);
    return path;
  }

  std::string to_make(const std::string& path) {
    found(parent_path(path));
    missing_.erase(path);
    return path;
  }

  FileSystem& server_;
  NfsTolerantFileSystem tolerant_{*this, [this](const std::string& path) { refresh(path); }};
  std::set<std::string> missing_;
  std::set<std::string> open_files_;
  int removed_files_ = 0;
};

}  // namespace lockstep
