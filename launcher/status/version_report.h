#pragma once

#include <string>

namespace lockstep::launcher {

/// What `launcher --version` prints: this build, the mpirun that it would use, and what `trainer`
/// says of itself. A part that cannot be found says why.
std::string version_report(const std::string& trainer);

}  // namespace lockstep::launcher
