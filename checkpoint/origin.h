#pragma once

#include <functional>
#include <optional>
#include <string>

#include "checkpoint/origin.pb.h"
#include "run/run_directory.h"

// What a run directory remembers of its past, even while its checkpoints are away. A run of format
// version 1 kept no such records, so there the answers come from its logs and its status.

namespace lockstep::checkpoint {

std::string origin_file(const RunDirectory& run);

/// What a rollback adds to the names of what it sets aside, and the folder for the curves.
std::string suffix_of(const Origin::Rollback& rollback);
std::string curves_folder(const RunDirectory& run, const Origin::Rollback& rollback);

/// Empty if there is no record. Throws an InputError if it is damaged.
Origin read_origin(FileSystem& files, const RunDirectory& run);
/// Changes nothing if the record says so already.
void write_origin(FileSystem& files, const RunDirectory& run, const Origin& origin);

/// For a run whose record does not say how it started: whether an attempt was given `argument` as
/// --resume_from, and obeyed it. Empty if the logs cannot tell.
std::optional<bool> logs_show_fork(FileSystem& files, const RunDirectory& run,
                                   const std::string& argument);

/// A step that the run is known to have saved, or 0.
int64_t read_saved_step(FileSystem& files, const RunDirectory& run);
/// Changes nothing if the record says so already.
void write_saved_step(FileSystem& files, const RunDirectory& run, int64_t step);

// A run's checkpoints/ and tensorboard/ may be links to other storage. A copy of the run has the
// same links, and the two would prune each other's checkpoints and cut each other's curves, so that
// storage records which run it belongs to.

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
