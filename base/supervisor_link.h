#pragma once

#include <optional>
#include <string>

#include "base/error.h"

namespace lockstep {

/// How ranks report to the launcher that started them. mpirun cannot do it for them: it loses
/// signals that come early, and its exit code says little. Reports are files in a directory that
/// the launcher names in the environment.
class SupervisorLink {
 public:
  static constexpr const char* kVariable = "LOCKSTEP_SUPERVISOR_DIR";

  /// The launcher's end.
  explicit SupervisorLink(std::string directory) : directory_(std::move(directory)) {}
  /// A rank's end. Empty if no launcher started this process.
  static std::optional<SupervisorLink> from_environment();

  /// Says that every rank now handles stop signals.
  void report_ready() const;
  bool ready() const;

  /// Says why the job is about to end.
  void report_exit(ExitCode code) const;
  std::optional<ExitCode> exit_code() const;

 private:
  std::string directory_;
};

}  // namespace lockstep
