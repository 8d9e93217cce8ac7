#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/file_system.h"

namespace lockstep {

using Metrics = std::map<std::string, double>;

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
  std::vector<Rank> ranks;
  /// Of the latest evaluation.
  Metrics metrics;
};

std::string to_json(const RunStatus& status);

/// Empty if the file is missing or is not a status.
std::optional<RunStatus> read_status(FileSystem& files, const std::string& path);

}  // namespace lockstep
