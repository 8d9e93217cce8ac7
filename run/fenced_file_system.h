#pragma once

#include "base/file_system.h"
#include "base/local_files.h"
#include "run/run_directory.h"

namespace lockstep {

/// The files as one attempt sees them. Once that attempt is no longer the run's current one, every
/// call that would change something throws a RuntimeError, on files already open too. So a rank
/// that was cut off or frozen while its job moved on cannot write, commit or prune, and nor
/// can one whose directory was deleted, moved away or replaced, whatever has that path now.
///
/// Each change also counts as progress. Any thread may use it, if it may use `files`.
class FencedFileSystem final : public FileSystem {
 public:
  FencedFileSystem(FileSystem& files, RunDirectory run, AttemptId attempt)
      : files_(files), run_(std::move(run)), attempt_(attempt), pin_(run_.path()) {}

  /// Throws if a change to `path` would. For files that are written some other way.
  void permit_change(const std::string& path) const;

  Kind kind(const std::string& path) override { return files_.kind(path); }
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
  class File;

  /// Where `call` fails because the directory is gone, the error says that.
  template <class Call>
  auto explained(const Call& call) const;

  FileSystem& files_;
  RunDirectory run_;
  AttemptId attempt_;
  DirectoryPin pin_;
};

}  // namespace lockstep
