#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "base/run_status.h"
#include "launcher/rank_state.h"

// From the ranks' states to the reason why their attempt ended.

namespace lockstep::launcher {

struct Verdict {
  ExitCode code = ExitCode::kFailure;
  Failure failure;
};

/// The rank whose failure came first in cause, not merely in time. Empty if none has failed.
/// `starter_end`, such as "mpirun was killed by SIGKILL", explains ranks that merely vanished.
std::optional<Verdict> find_root_cause(const RankStates& ranks, bool stop_was_requested,
                                       const std::string& starter_end = "");

/// Empty unless a rank has been frozen or out of reach for `timeout`, or no rank has got further
/// for that long. The group has been `idle_for` since one last did.
std::optional<Failure> find_hang(const RankStates& ranks, Seconds idle_for, Seconds timeout);

/// For a program that has ended on a stop request. Empty unless the signal itself killed every
/// rank.
std::optional<Failure> find_unheeded_stop(const RankStates& ranks);

/// Empty unless TMPDIR or /dev/shm is full, on the host of a rank that has ended or on this one.
std::string find_full_host(const RankStates& ranks);

/// For a group that has outlasted its `grace`. Names a rank that is frozen or out of reach, if any.
Failure explain_late_stop(const RankStates& ranks, Seconds grace);

}  // namespace lockstep::launcher
