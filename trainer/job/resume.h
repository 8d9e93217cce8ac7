#pragma once

#include <string>

#include "checkpoint/reader.h"
#include "config/run_options.h"
#include "trainer/data/summary.h"

namespace lockstep::job {

/// Decides whether the job, whose data now has the summary `current`, may go on from a checkpoint.
/// Throws an InputError that names each field at fault, and warns if the bits may differ.
///
/// Returns the summary to train with. Its labels and vocabularies are the checkpoint's even if the
/// data was allowed to change, because the weights are tied to them.
data::Summary check_resumable(const checkpoint::Reader& stored,
                              const config::Invocation& invocation, const data::Summary& current,
                              const std::string& device_kind);

}  // namespace lockstep::job
