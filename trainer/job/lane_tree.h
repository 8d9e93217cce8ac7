#pragma once

#include <functional>
#include <vector>

#include "trainer/data/sampler.h"

// Lanes are summed along one pairwise tree over their numbers, so the order of the additions never
// depends on which rank holds a lane. A subtree is named by its range of lanes.

namespace lockstep::job {

/// The first lane of the right child. The left child is as large a power of two as leaves one.
int64_t split_point(data::Range subtree);

/// The largest subtrees of the tree over `lanes` that lie wholly in `held`, from left to right.
std::vector<data::Range> subtrees_within(data::Range held, int64_t lanes);

/// The sum over `subtree`, where `known` gives the sum of a subtree or returns false to have it
/// split. Leaves are asked for from left to right, and only a path's worth of sums is alive at
/// once.
template <class Sum, class Known, class Add>
Sum sum_along_tree(data::Range subtree, const Known& known, const Add& add) {
  Sum sum;
  if (known(subtree, sum)) return sum;
  const int64_t split = split_point(subtree);
  const Sum left = sum_along_tree<Sum>({subtree.begin, split}, known, add);
  return add(left, sum_along_tree<Sum>({split, subtree.end}, known, add));
}

}  // namespace lockstep::job
