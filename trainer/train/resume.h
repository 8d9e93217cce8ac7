#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "checkpoint/manifest.pb.h"
#include "checkpoint/reader.h"
#include "config/run_options.h"
#include "trainer/data/summary.h"
#include "trainer/optim/schedule.h"

// Which rows stored weights have seen, so that a resume or a fork does not validate on those.

namespace lockstep::job {

/// A sample of them, as in trainer/data/row_sample.h. A model, and a checkpoint of format 1, has
/// none of its own, so if the job has other rows, the file that it names is read again. Empty if
/// that has changed or gone.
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

// What may change between a checkpoint and the job that goes on from it, and what follows.

/// What --allow_change has let through.
struct Changes {
  /// Of anything that decides the weights from here on.
  bool of_training = false;
  bool of_training_rows = false;
  /// Of anything that decides what given weights score, so stored metrics no longer compare.
  bool of_scores = false;

  bool any() const { return of_training || of_scores; }
};

struct Resumption {
  /// What to train with. Its labels, vocabularies and statistics are the checkpoint's even if the
  /// data was allowed to change, because the weights are tied to them.
  data::Summary summary;
  Changes changes;
  /// Keeps the learning rate from jumping where the run's length or schedule has changed.
  optim::Bridge bridge;
  /// See `trained_rows_of`.
  std::vector<uint64_t> trained_rows;
};

/// Decides whether the job, whose data now has the summary `current`, may go on from a checkpoint.
/// Throws an InputError that names each field at fault.
Resumption check_resumable(const checkpoint::Reader& stored, const config::Invocation& invocation,
                           const data::Summary& current);

}  // namespace lockstep::job
