#pragma once

#include <memory>

#include "checkpoint/start.h"
#include "trainer/job/resume.h"
#include "trainer/job/training_state.h"

namespace lockstep::job {

struct StartingPoint {
  using Source = checkpoint::Start::Source;

  std::unique_ptr<TrainingState> state;
  Source source = Source::kNothing;
};

/// Decides how the run starts, gives the config the settings that it inherits from there, prepares
/// the data, and loads. Only then does it change the run directory, as a rollback does. Collective.
/// `invocation` and `hardware` must outlive the result.
StartingPoint find_starting_point(comm::World& world, config::Invocation& invocation,
                                  const Hardware& hardware, const Execution& execution,
                                  FileSystem& files);

// The dry run shares these with the job.

checkpoint::StartRequest start_request(const config::Invocation& invocation);

/// Sets the config to the request's, with the settings that it inherits from the start, and logs
/// those that are not the defaults.
void inherit_from(const checkpoint::Start& start, const checkpoint::StartRequest& request,
                  config::LoadedJob& config);

/// `check_resumable`, which also refuses other data where a rollback could be meant or not.
Resumption check_start(const checkpoint::Start& start, const checkpoint::Reader& stored,
                       const config::Invocation& invocation, const data::Summary& current);

}  // namespace lockstep::job
