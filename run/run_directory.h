#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/file_system.h"
#include "base/local_files.h"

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

  /// Only the current attempt may change the run. These two need the lock. The first returns a
  /// number above all that were given out before, and makes that attempt current.
  AttemptId begin_attempt(FileSystem& files) const;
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

}  // namespace lockstep
