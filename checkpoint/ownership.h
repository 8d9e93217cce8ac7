#pragma once

#include <functional>
#include <string>

#include "base/run_directory.h"

// A run's checkpoints/ and tensorboard/ may be links to other storage. A copy of the run has the
// same links, and the two would prune each other's checkpoints and cut each other's curves, so that
// storage records which run it belongs to.

namespace lockstep::checkpoint {

/// Throws an InputError if either link leads to the storage of another run.
void check_ownership(FileSystem& files, const RunDirectory& run);

/// Makes the run the owner, which `check_ownership` must have allowed. Checkpoints that it may not
/// have written are marked as never to be pruned.
void take_over_checkpoints(FileSystem& files, const RunDirectory& run);

/// Likewise. If it may not have written the event files there, `copy` is first given a new folder
/// to keep them in.
void take_over_tensorboard(FileSystem& files, const RunDirectory& run,
                           const std::function<void(const std::string& folder)>& copy);

}  // namespace lockstep::checkpoint
