#pragma once

#include <functional>
#include <map>
#include <string>

#include "base/group.h"
#include "checkpoint/origin.pb.h"
#include "checkpoint/reader.h"
#include "run/run_directory.h"

// How a run starts. The job, the dry run and `launcher status` share one plan, and only `start_up`
// changes files.

namespace lockstep::checkpoint {

/// What is wrong with each of some checkpoints, by path.
using Damage = std::map<std::string, std::string>;

struct StartRequest {
  RunDirectory run;
  /// --resume_from, or empty.
  std::string resume_from;
  /// As the command gives it. It tells a second rollback to a step from a repeat of the first.
  config::Job job;
  /// What has been found by reading more than manifests.
  Damage damage;
};

struct Start {
  enum class Source { kNothing, kOwnCheckpoint, kOwnModel, kOtherRun };

  Source source = Source::kNothing;
  /// The checkpoint or model to load, unless the source is nothing.
  std::string path;
  Manifest manifest;
  /// --resume_from names an earlier checkpoint, to which the run has been rolled back before.
  bool is_past_rollback = false;
  /// The run's newer checkpoints that are passed over.
  Damage skipped;
  /// What the run's record is to say.
  Origin origin;

  /// Whether what the run has done since its own checkpoint at `path` is to be set aside.
  bool rolls_back() const { return origin.rollback().is_under_way(); }
};

/// The first of these that applies:
///
///   1. the run's own checkpoint that --resume_from names, unless it has been rolled back to that;
///   2. its newest sound checkpoint;
///   3. its model, unless a divergence left that;
///   4. the other run that --resume_from names;
///   5. nothing.
///
/// Throws an InputError if that would ignore --resume_from, if what the run has saved is away, all
/// damaged or misnamed, or if its storage is another run's. Reads no shard.
Start plan_start(FileSystem& files, const StartRequest& request);

/// Plans on rank 0, and has all ranks call `prepare`, which may use the group, and then `load`,
/// which may not, unless there is nothing to load. If `load` finds damage on any rank, all go on
/// to the next plan. Only rank 0's result has `skipped` and `origin`. Collective.
Start load_start(Group& group, FileSystem& files, StartRequest request,
                 const std::function<void(const Start&)>& prepare,
                 const std::function<void(const Start&, const Reader&)>& load);

/// Makes the run directory fit a start that has loaded, and will no longer be refused: records it,
/// sets aside the damaged checkpoints and what a rollback leaves behind, and clears away what
/// interrupted saves left. If it is cut short, the next start ends up in the same place.
///
/// A rollback calls `copy_curves` with the folder that is to keep them. Only rank 0 of the job that
/// holds the run's lock may call this.
void start_up(FileSystem& files, const RunDirectory& run, const Start& start,
              const std::function<void(const std::string& folder)>& copy_curves);

}  // namespace lockstep::checkpoint
