#pragma once

#include <string>

#include "base/local_files.h"
#include "launcher/doctor/facts.pb.h"

// What `launcher doctor` tries on each host: shared memory, and the storage of the run directory.

namespace lockstep::launcher {

/// A hidden directory in which hosts try what a run does with its files. It lies in the run
/// directory or, if there is none yet, in the nearest directory above that exists.
class StorageProbe {
 public:
  /// Picks a name that nothing else has, and touches no file.
  explicit StorageProbe(const std::string& run_dir);

  /// Makes the directory, and holds a lock in it. Throws a RuntimeError.
  void create();
  /// Absolute. Empty unless it was created.
  const std::string& path() const { return path_; }
  /// Whether what `try_storage` wrote for `host` can be seen from here.
  bool has_heard_from(const std::string& host) const;
  /// Works on a copy that was made before `create` as well.
  void remove();

 private:
  std::string run_dir_;
  std::string name_;
  std::string path_;
  FileDescriptor lock_;
};

/// A host's side of the probe at `path`. It writes nothing outside it.
SystemFacts::Storage try_storage(const std::string& path, const std::string& host);

/// `launcher examine HOST PROBE` is what `launcher doctor` runs on each host.
constexpr const char* kExamineCommand = "examine";

/// Prints the SystemFacts of this host, which the launcher knows as `host`. `probe` is the path of
/// a StorageProbe, or empty.
void examine_this_host(const std::string& host, const std::string& probe);

}  // namespace lockstep::launcher
