#pragma once

#include "checkpoint/manifest.pb.h"
#include "trainer/data/summary.h"

namespace lockstep::job {

/// Tells a loss that has exploded, and is still finite, from one that is noisy.
///
/// The yardstick is the loss of a model that has learned nothing: that of the first step, or that
/// of a constant guess if it is higher. Each step with at least twice that loss adds to an
/// *excess* the number of times that the yardstick must double to reach it, up to 10. Any other
/// step takes 1 off. So the excess drifts down while the mean loss is below the yardstick, however
/// noisy it is. At 200 the run has diverged, which takes at least 20 steps.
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
  /// Whether recent steps have had such a loss.
  bool is_high() const { return record_.excess() > 0; }
  /// Whether too many have to blame odd batches.
  bool stays_high() const;
  double untrained_loss() const;

  const checkpoint::Stability& record() const { return record_; }

 private:
  double loss_of_a_guess_;
  checkpoint::Stability record_;
};

}  // namespace lockstep::job
