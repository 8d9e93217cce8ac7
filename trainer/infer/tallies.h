#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "base/group.h"

// The counts behind precision, recall and F1.

namespace lockstep::job {

/// Of one label. A ratio of nothing is 0, as in scikit-learn.
struct Tally {
  int64_t actual = 0;
  int64_t predicted = 0;
  int64_t correct = 0;

  Tally& operator+=(const Tally& more);

  double precision() const;
  double recall() const;
  double f1() const;
};

/// By a label's number. One that has been neither right nor predicted has no entry.
using Tallies = std::map<int32_t, Tally>;

/// How often the first label was right and the second was predicted in its place.
using Confusions = std::map<std::pair<int32_t, int32_t>, int64_t>;

Tally total_of(const Tallies& tallies);
/// The mean of their F1.
double macro_f1(const Tallies& tallies);

/// Collective.
void sum_over_ranks(Group& group, Tallies& tallies);

}  // namespace lockstep::job
