#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/file_system.h"
#include "launcher/protocol.pb.h"

// Where a program's output goes: to files, on its keeper's side, and to the launcher's console.

namespace lockstep::launcher {

/// One rank's log in the run directory and, with a log directory, the files that torchrun writes.
class OutputFiles {
 public:
  /// Throws a RuntimeError if they cannot be made.
  OutputFiles(const Plan& plan, int rank);

  /// Throws a RuntimeError once, and then writes no more.
  void append(std::string_view standard_output, std::string_view standard_error);

  /// Where PyTorch's `@record` is to write the rank's exception. The path is absolute.
  const std::string& error_file() const { return error_file_; }
  /// Empty unless that has happened.
  std::string recorded_traceback() const;

 private:
  std::unique_ptr<WritableFile> both_;
  std::unique_ptr<WritableFile> output_;
  std::unique_ptr<WritableFile> errors_;
  std::string error_file_;
};

/// Writes what `@record` would, for whatever started the launcher and reads its error file.
void write_error_file(const std::string& path, const std::string& message,
                      const std::string& traceback);

/// Some of the ranks' streams. A mask has 1 for stdout and 2 for stderr.
struct StreamChoice {
  int of_all = 0;
  std::map<int, int> by_local_rank;

  bool has(int local_rank, int descriptor) const;
};

/// What torchrun's flags ask of the console. The files get everything.
struct ConsoleRules {
  /// Their lines start like "[default0]:".
  StreamChoice labelled;
  /// Unless they are labelled.
  StreamChoice hidden;
  /// The local ranks that are shown. Empty for all.
  std::set<int> shown;
  std::string role = "default";
};

class ConsoleFilter {
 public:
  explicit ConsoleFilter(ConsoleRules rules) : rules_(std::move(rules)) {}

  /// What to show of the next bytes that a rank has written to `descriptor`.
  std::string pass(int rank, int local_rank, int descriptor, const std::string& bytes);

 private:
  ConsoleRules rules_;
  /// By rank and descriptor.
  std::set<std::pair<int, int>> within_a_line_;
};

}  // namespace lockstep::launcher
