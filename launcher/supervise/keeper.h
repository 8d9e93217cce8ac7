#pragma once

#include "base/error.h"

namespace lockstep::launcher {

/// What starts first for each rank is a *keeper*: this program again, as `launcher keep`.
/// It connects to the launcher, runs the rank as its child, and reports the rank's output, progress
/// and end. When the connection is lost it kills the rank and all that the rank started.
///
/// mpirun could not do this: it loses early signals, overlooks a frozen rank, and does not say
/// which rank failed first.
constexpr const char* kKeeperCommand = "keep";
/// Holds the Plan, as protobuf text.
constexpr const char* kPlanVariable = "LOCKSTEP_PLAN";

/// The whole life of a keeper. How the rank ended goes to the launcher, not into the result.
ExitCode keep_rank();

}  // namespace lockstep::launcher
