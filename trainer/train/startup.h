#pragma once

#include <memory>

#include "checkpoint/start.h"
#include "comm/world.h"
#include "config/run_options.h"
#include "run/run_directory.h"
#include "trainer/data/cache.h"
#include "trainer/data/summary.h"
#include "trainer/train/resume.h"
#include "trainer/train/state.h"

// All that a job does before its first step: it sets its files' permissions, prepares the data, and
// builds or loads its state.

namespace lockstep::job {

/// Makes all that this process writes from now on as private as the job's data, as the checkpoint
/// that it forks from or its first weights, and as what the run already holds.
void keep_outputs_private(const config::Invocation& invocation);
/// After that, does the same to what earlier attempts wrote.
void withhold_earlier_outputs(const RunDirectory& run);

/// The cache in `data.cache_dir`, which is created, or else the one in `fallback`.
data::Cache cache_of(const config::LoadedJob& config, const std::string& fallback);

struct StartingPoint {
  using Source = checkpoint::Start::Source;

  /// Of the run's own checkpoint, if a survivor wrote that.
  CurvePoints rescued_points;
  std::unique_ptr<TrainingState> state;
  Source source = Source::kNothing;
};

/// Decides how the run starts, gives the config the settings that it inherits from there, prepares
/// the data, and loads. Only then does it change the run directory, as a rollback does. Collective.
/// `invocation` and `hardware` must outlive the result.
StartingPoint find_starting_point(comm::World& world, config::Invocation& invocation,
                                  const Hardware& hardware, const CompileMode& compile_mode,
                                  FileSystem& files);

// The dry run shares these with the job.

checkpoint::StartRequest start_request(const config::Invocation& invocation);

/// Sets the config to the request's, with the settings that it inherits from the start, and logs
/// those that are not the defaults. With nothing to start from, `pretrained` folders complete it.
void inherit_from(const checkpoint::Start& start, const checkpoint::StartRequest& request,
                  config::LoadedJob& config);

/// `check_resumable`, which also refuses other data where a rollback could be meant or not.
Resumption check_start(const checkpoint::Start& start, const checkpoint::Reader& stored,
                       const config::Invocation& invocation, const data::Summary& current);

}  // namespace lockstep::job
