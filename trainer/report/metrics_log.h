#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>
#include "base/file_system.h"
#include "run/run_status.h"

// Takes a file that grows with the steps back to a checkpoint, whatever its format.

namespace lockstep::job {

/// Where an attempt takes up the curves.
struct CurveEnd {
  int64_t step = 0;
  /// Whether that step will be evaluated again.
  bool is_evaluation_due = false;

  /// Whether a point stays, and is not about to be written again.
  bool keeps(int64_t point_step, bool is_of_evaluation) const {
    return point_step < step || (point_step == step && !(is_of_evaluation && is_evaluation_due));
  }
};

/// The sound records in a stretch of bytes that runs to the end of a file, and may begin anywhere.
struct CurveRecords {
  /// kSettled shows that no record before it is lost, in this file or an earlier one.
  enum class Fate { kLost, kKept, kSettled };
  struct Record {
    size_t offset = 0;
    /// As it was written.
    std::string bytes;
    Fate fate = Fate::kKept;
  };

  std::vector<Record> sound;
  /// Where a last record begins that a kill has cut short, or else the end.
  size_t torn_offset = 0;
};

/// Drops the lost records of a file, and returns whether one was settled. It reads back from the
/// end only until it finds one. If it meets damage there, it warns, and writes the file again with
/// all of its sound records. Damage further back stays as it is, like all that follows it.
bool drop_lost_records(FileSystem& files, const std::string& path,
                       const std::function<CurveRecords(std::string_view)>& find_records);

/// A run's metrics.jsonl. It holds no times, so equal training gives equal files.
class MetricsLog {
 public:
  /// Drops the lines after `end`, which are about to be written again, and any torn line.
  MetricsLog(FileSystem& files, const std::string& path, CurveEnd end);

  /// A line reaches the operating system at once.
  void add_train(int64_t step, int64_t epoch, double loss, double learning_rate);
  void add_valid(int64_t step, int64_t epoch, int64_t examples, const Metrics& metrics);

  void sync() { file_->sync(); }

 private:
  std::unique_ptr<WritableFile> file_;
};

}  // namespace lockstep::job
