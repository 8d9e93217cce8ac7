#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/file_system.h"
#include "base/local_files.h"

// A run's directory: its layout, its lock, and the fence that lets only the current attempt write.

namespace lockstep {

/// One attempt of one run.
struct AttemptId {
  int number = 0;
  /// Random, since a new run at the same path counts from 1 again.
  int64_t token = 0;

  bool operator==(const AttemptId&) const = default;
};

/// The names of everything that a run keeps.
class RunDirectory {
 public:
  explicit RunDirectory(std::string path) : path_(std::move(path)) {}

  const std::string& path() const { return path_; }
  std::string config() const { return join_path(path_, "config.pbtxt"); }
  std::string status() const { return join_path(path_, "status.json"); }
  std::string metrics() const { return join_path(path_, "metrics.jsonl"); }
  std::string tensorboard() const { return join_path(path_, "tensorboard"); }
  std::string checkpoints() const { return join_path(path_, "checkpoints"); }
  std::string model() const { return join_path(path_, "model"); }
  /// What can be made again from the data files.
  std::string cache() const { return join_path(path_, "cache"); }
  std::string logs() const { return join_path(path_, "logs"); }
  std::string log(int attempt, int rank) const;
  std::string profile(int rank) const {
    return join_path(path_, "profile-rank-" + std::to_string(rank) + ".json");
  }

  /// The launcher's record of the attempts that it supervised.
  std::string history() const { return join_path(path_, "history.pbtxt"); }
  /// The paths of all that runs have put directly into the directory, which may hold more.
  std::vector<std::string> own_entries(FileSystem& files) const;

  /// Only the current attempt may change the run. These three need the lock. The first returns a
  /// number above all that have begun, and the second makes that attempt, or `planned`, current.
  AttemptId plan_attempt(FileSystem& files) const;
  AttemptId begin_attempt(FileSystem& files, std::optional<AttemptId> planned = {}) const;
  void end_attempt(FileSystem& files) const;
  /// Empty between attempts.
  std::optional<int> current_attempt(FileSystem& files) const;
  /// Its number is negated once it has ended, and 0 if none has begun.
  AttemptId latest_attempt(FileSystem& files) const;

  /// Creates the directory and takes its lock, which lasts until the result is destroyed or the
  /// process dies. Throws an InputError if the directory cannot be written, is in use, or holds
  /// files of something else that a run would overwrite.
  [[nodiscard]] FileDescriptor claim(FileSystem& files) const;
  /// The last of those checks alone, which changes nothing. The error has just the cause.
  void refuse_if_foreign(FileSystem& files) const;
  /// Whether a living process holds the lock.
  bool is_claimed() const;
  /// Who claimed it last, as "process 12 on a since 2026-01-31 12:00:00 UTC", or else empty. A file
  /// server may let the lock of a host that it cannot reach expire, so holding the lock once does
  /// not prove holding it still.
  std::string holder(FileSystem& files) const;

 private:
  std::string lock_file() const { return join_path(path_, ".lock"); }
  std::string attempt_file() const { return join_path(path_, ".attempt"); }
  /// Whether the directory holds a run's status or weights, as a copy of a run does.
  bool has_traces_of_run(FileSystem& files) const;
  bool looks_like_ours(FileSystem& files, const std::string& path) const;

  std::string path_;
};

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
  std::unique_ptr<ReadableFile> open_for_reading(const std::string& path) override;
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
