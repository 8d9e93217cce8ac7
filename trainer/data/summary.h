#pragma once

#include "checkpoint/manifest.pb.h"
#include "config/load.h"

namespace lockstep::data {

using Summary = checkpoint::DataSummary;

/// Reads the job's files once, to check them, fingerprint them, and learn the labels and
/// vocabularies from the training rows. Throws an InputError if they cannot be trained on.
Summary summarize(const config::LoadedJob& config);

/// How many ids a feature has, which is the height of a table that embeds it.
int64_t id_count(const config::Data& settings, const Summary& summary, int feature);

}  // namespace lockstep::data
