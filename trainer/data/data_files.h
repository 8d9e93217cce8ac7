#pragma once

#include <string>
#include <vector>

#include "trainer/data/cache.h"
#include "trainer/data/formats/file_stamp.h"

namespace lockstep::data {

/// The files that a path or a glob stands for, as they were at one moment.
class DataFiles {
 public:
  /// Throws an InputError unless they are regular files that can be read.
  explicit DataFiles(const std::string& path);

  const std::vector<std::string>& parts() const { return parts_; }

  /// Of their base names and content. The cache remembers the hash of each version of a file, so
  /// one process reads it, once. Throws as `check_unchanged` does, and gives way to a stop signal.
  uint64_t content_hash(const Cache& cache) const;

  /// Throws a RuntimeError if a file has changed, come or gone since that moment.
  void check_unchanged() const;

 private:
  std::string path_;
  std::vector<std::string> parts_;
  std::vector<FileStamp> stamps_;
};

}  // namespace lockstep::data
