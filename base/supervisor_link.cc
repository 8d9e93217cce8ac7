#include "base/supervisor_link.h"

#include "base/file_system.h"
#include "base/log.h"
#include "base/process.h"

namespace lockstep {
namespace {

// A report is an empty file, so it is whole as soon as it exists.
void leave_report(const std::string& path) {
  try {
    local_file_system().open(path, FileSystem::Mode::kAppend)->close();
  } catch (const Error& error) {
    log::detail("cannot reach the launcher: {}", error.what());
  }
}

std::string exit_report(const std::string& directory, ExitCode code) {
  return join_path(directory, fmt::format("exit-{}", static_cast<int>(code)));
}

}  // namespace

std::optional<SupervisorLink> SupervisorLink::from_environment() {
  const std::optional<std::string> directory = environment(kVariable);
  if (!directory) return std::nullopt;
  return SupervisorLink(*directory);
}

void SupervisorLink::report_ready() const { leave_report(join_path(directory_, "ready")); }

bool SupervisorLink::ready() const {
  return local_file_system().exists(join_path(directory_, "ready"));
}

void SupervisorLink::report_exit(ExitCode code) const {
  leave_report(exit_report(directory_, code));
}

std::optional<ExitCode> SupervisorLink::exit_code() const {
  // Causes come before their effects: a rank that loses a peer reports a plain failure.
  for (const ExitCode code : {ExitCode::kBadInput, ExitCode::kDiverged, ExitCode::kFailure,
                              ExitCode::kStopped, ExitCode::kFinished}) {
    if (local_file_system().exists(exit_report(directory_, code))) return code;
  }
  return std::nullopt;
}

}  // namespace lockstep
