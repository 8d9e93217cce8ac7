#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>
#include "base/file_system.h"
#include "run/run_status.h"
#include "trainer/report/metrics_log.h"

// TFRecord, the framing of TensorBoard's files: a length, its checksum, a payload and its checksum.

namespace lockstep::job {

std::string frame_record(std::string_view payload);

/// The payloads of the sound records in `bytes`, which may begin in mid-record, and be damaged.
std::vector<std::string_view> read_records(std::string_view bytes);

/// The whole record around one of those payloads.
std::string_view record_around(std::string_view payload);

/// Whether `bytes` are the beginning of a record, and not all of it.
bool is_torn_record(std::string_view bytes);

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
