#include "launcher/status/version_report.h"

#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "launcher/hosts/mpirun.h"

namespace lockstep::launcher {

std::string version_report(const std::string& trainer) {
  constexpr Seconds kPatience{60};
  std::string text = fmt::format("Lockstep {}\n", build_id());
  try {
    const Mpirun mpirun = find_mpirun(kPatience);
    text += fmt::format("mpirun: {}, from {}\n", mpirun.version, mpirun.path);
  } catch (const Error& error) {
    text += fmt::format("mpirun: {}\n", error.what());
  }
  try {
    const std::vector<std::string> lines = output_lines({trainer, "--version"}, kPatience);
    text += fmt::format("trainer: {}\n  {}\n", trainer, join(lines, "\n  "));
  } catch (const Error& error) {
    text += fmt::format("trainer: {}\n", error.what());
  }
  return text;
}

}  // namespace lockstep::launcher
