#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/file_system.h"

namespace lockstep {

using Metrics = std::map<std::string, double>;

/// The root cause of an attempt's end.
struct Failure {
  /// Negative if no rank is to blame.
  int rank = -1;
  std::string host;
  /// The steps that the rank had done. Negative if unknown.
  int64_t step = -1;
  std::string phase;
  std::string message;
  /// The ranks that failed or were ended only as a result.
  std::vector<int> victims;
};

/// The content of a run's status.json.
struct RunStatus {
  enum class State { kRunning, kFinished, kStopped, kFailed };
  struct Rank {
    int rank = 0;
    std::string host;
    int pid = 0;
  };

  State state = State::kRunning;
  int64_t step = 0;
  int64_t total_steps = 0;
  int world_size = 0;
  /// How many attempts began after one that had failed or been killed.
  int restarts = 0;
  std::string stop_reason;
  std::string error;
  /// The latest that a launcher saw, even if the run has recovered from it.
  std::optional<Failure> failure;
  std::vector<Rank> ranks;
  /// Of the latest evaluation, or once the run has finished, of its model.
  Metrics metrics;
  /// Which rows they are of: "valid" or "train". Empty if that is not known, and "script" for the
  /// latest of each that a script has logged.
  std::string metrics_split;
  /// The step whose weights they are of. 0 if that is not known.
  int64_t metrics_step = 0;

  /// The value of `restarts` for an attempt that finds this status.
  int restarts_of_next_attempt() const {
    const bool crashed = state == State::kRunning || state == State::kFailed;
    return restarts + (crashed && total_steps > 0 ? 1 : 0);
  }
};

std::string to_json(const RunStatus& status);

/// Empty if the file is missing or is not a status.
std::optional<RunStatus> read_status(FileSystem& files, const std::string& path);

}  // namespace lockstep
