#pragma once

#include <sys/types.h>

#include <string>

#include "base/file_descriptor.h"

namespace lockstep {

/// Tells a directory from any other that later has its path, even from a copy of it.
class DirectoryPin {
 public:
  explicit DirectoryPin(std::string path);

  /// Whether the path now leads to another directory, or to none. Storage that merely fails to
  /// answer has lost nothing.
  bool is_lost() const;
  /// Throws a RuntimeError that says so.
  [[noreturn]] void report_loss() const;

 private:
  std::string path_;
  /// While it is open, no other directory can get its number.
  FileDescriptor directory_;
  ino_t number_ = 0;
};

}  // namespace lockstep
