#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/manifest.pb.h"
#include "checkpoint/reader.h"
#include "config/run_options.h"
#include "trainer/data/summary.h"
#include "trainer/optim/schedule.h"

// What may change between a checkpoint and the job that goes on from it, and what follows.

namespace lockstep::job {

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
  /// A sample of the rows that the stored weights have seen. Empty if that is not known.
  std::vector<uint64_t> trained_rows;
};

/// Decides whether the job, whose data now has the summary `current`, may go on from a checkpoint.
/// Throws an InputError that names each field at fault.
Resumption check_resumable(const checkpoint::Reader& stored, const config::Invocation& invocation,
                           const data::Summary& current);

}  // namespace lockstep::job
