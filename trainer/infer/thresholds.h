#pragma once

#include <cstdint>
#include <vector>

#include "trainer/infer/tallies.h"

// For MULTI_LABEL: the probability from which a label is predicted, and how that is chosen.

namespace lockstep::job {

/// One for each label. With none, all are one half.
using Thresholds = std::vector<float>;

inline bool reaches(const Thresholds& thresholds, int32_t label, float probability) {
  return probability >= (thresholds.empty() ? 0.5F : thresholds[label]);
}

/// What would be predicted under each threshold from 0.01 to 0.99, in steps of 0.01. Its size does
/// not grow with the rows, and its counts add up exactly over ranks.
class ScoreHistogram {
 public:
  enum class Goal { kMicroF1, kMacroF1 };

  void add(int32_t label, float probability, bool is_right);
  /// Collective.
  void merge(Group& group) { sum_over_ranks(group, bins_); }

  /// Finds the one threshold that is best for all `labels`. Each that is right in enough rows then
  /// gets its own. `tallies` has how often each is right, and gets what the result predicts.
  Thresholds choose(int32_t labels, Goal goal, Tallies& tallies) const;

 private:
  /// For each step, the tally of `label` under that threshold.
  std::vector<Tally> curve_of(int32_t label, const Tallies& tallies) const;

  /// By label * 100 + the highest step that the probability reaches, if it reaches any.
  Tallies bins_;
};

}  // namespace lockstep::job
