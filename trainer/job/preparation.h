#pragma once

#include "base/run_directory.h"
#include "comm/world.h"
#include "config/run_options.h"
#include "trainer/data/cache.h"
#include "trainer/data/summary.h"

// What a job settles before it builds its model.

namespace lockstep::job {

/// Throws on all ranks unless all have the same build, config and data. Hosts may each hold a copy
/// of those, and replicas that differed would drift apart unnoticed. Collective.
void check_ranks_agree(comm::World& world, const config::Job& job, const data::Summary& summary);

/// Makes all that this process writes from now on as private as the job's data, as the checkpoint
/// that it forks from, and as what the run already holds.
void keep_outputs_private(const config::Invocation& invocation);
/// After that, does the same to what earlier attempts wrote.
void withhold_earlier_outputs(const RunDirectory& run);

/// The cache in `data.cache_dir`, which is created, or else the one in `fallback`.
data::Cache cache_of(const config::LoadedJob& config, const std::string& fallback);

}  // namespace lockstep::job
