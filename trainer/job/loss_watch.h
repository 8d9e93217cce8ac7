#pragma once

#include "checkpoint/manifest.pb.h"
#include "trainer/data/summary.h"

namespace lockstep::job {

/// Tells a loss that has exploded, and is still finite, from one that is noisy.
///
/// The yardstick is the loss of a model that has learned nothing: that of the first step, or that
/// of a constant guess if it is higher. Each step with at least twice that loss adds to an
/// *excess* the number of times that the yardstick must double to reach it, up to 10. Any other
/// step clears the excess. At 200 the run has diverged, which takes from 20 to 200 steps in a row.
///
/// All ranks see the same losses, and checkpoints hold the record, so the step at which a run
/// diverges depends on neither ranks nor stops.
class LossWatch {
 public:
  LossWatch(const config::Job& job, const data::Summary& summary,
            checkpoint::Stability record = {});

  /// Throws a SharedError of kDiverged once the loss has exploded.
  void add(int64_t step, double loss);

  /// Whether weights with this loss are far worse than untrained ones.
  bool is_wreck(double loss) const;
  /// Whether the latest step's loss was such a one.
  bool is_high() const { return record_.excess() > 0; }
  /// Whether it has been so for too long to blame an odd batch.
  bool stays_high() const;
  double untrained_loss() const;

  const checkpoint::Stability& record() const { return record_; }

 private:
  double loss_of_a_guess_;
  checkpoint::Stability record_;
};

}  // namespace lockstep::job
