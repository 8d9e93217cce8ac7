#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trainer/data/summary.h"

// Keeps a job that starts from stored weights from being scored on rows that those have seen.

namespace lockstep::job {

/// Whether two jobs would hold out the same rows of one file.
bool holds_out_alike(const config::Job& a, const config::Job& b);

/// A sample of the rows that stored weights have seen, as in trainer/data/row_sample.h. A model,
/// and a checkpoint of format 1, has none of its own, so if the job has other rows, the file that
/// it names is read again. Empty if that has changed or gone.
std::vector<uint64_t> trained_rows_of(const checkpoint::Manifest& stored,
                                      const data::Summary& current);

/// Why the job's validation rows would flatter the stored weights, and what to do; or nothing.
///
/// Short or repetitive rows recur in data that was drawn afresh. So some overlap passes, in
/// proportion to how often the training rows repeat each other; if they never do, none passes.
std::optional<std::string> fault_of_validation_rows(const checkpoint::Manifest& stored,
                                                    const std::vector<uint64_t>& trained,
                                                    const config::Job& job,
                                                    const data::Summary& current);

}  // namespace lockstep::job
