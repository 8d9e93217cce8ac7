#pragma once

#include <memory>
#include <string>

#include "base/file_system.h"
#include "base/run_status.h"
#include "trainer/job/curve_file.h"

namespace lockstep::job {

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
