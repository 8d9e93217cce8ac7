#pragma once

#include <functional>
#include <string>

#include "checkpoint/start.h"

namespace lockstep::checkpoint {

/// Makes the run directory fit a start that has loaded, and will no longer be refused: records it,
/// sets aside the damaged checkpoints and what a rollback leaves behind, and clears away what
/// interrupted saves left. If it is cut short, the next start ends up in the same place.
///
/// A rollback calls `copy_curves` with the folder that is to keep them. Only rank 0 of the job that
/// holds the run's lock may call this.
void start_up(FileSystem& files, const RunDirectory& run, const Start& start,
              const std::function<void(const std::string& folder)>& copy_curves);

}  // namespace lockstep::checkpoint
