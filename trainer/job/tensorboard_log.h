#pragma once

#include <memory>
#include <string>

#include "base/file_system.h"
#include "base/run_status.h"
#include "trainer/job/curve_file.h"

namespace lockstep::job {

/// A run's TensorBoard event files, of which each attempt adds one.
class TensorBoardLog {
 public:
  /// The points after `end` are about to be written again. They are dropped from the earlier
  /// files, and a TensorBoard that has already read them is told to forget them.
  TensorBoardLog(FileSystem& files, const std::string& directory, CurveEnd end);

  /// Copies our event files to another folder, each with "events.out." in the place of
  /// "events.out.tfevents.", by which TensorBoard knows them.
  static void copy_out_of_sight(FileSystem& files, const std::string& from, const std::string& to);

  /// Tags each value <split>/<name>. They reach the operating system at once.
  void add(std::string_view split, int64_t step, const Metrics& values);

  void sync() { file_->sync(); }

 private:
  std::unique_ptr<WritableFile> file_;
};

}  // namespace lockstep::job
