#pragma once

#include "base/run_directory.h"

// A run's checkpoints/ may be a link to other storage. A copy of the run has the same link, and the
// two would prune each other's checkpoints, so that storage records which run it belongs to.

namespace lockstep::checkpoint {

/// Throws an InputError if checkpoints/ leads to the checkpoints of another run.
void check_ownership(FileSystem& files, const RunDirectory& run);

/// Makes the run the owner, which `check_ownership` must have allowed. Checkpoints that it may not
/// have written are marked as never to be pruned.
void take_ownership(FileSystem& files, const RunDirectory& run);

}  // namespace lockstep::checkpoint
