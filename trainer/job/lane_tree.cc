#include "trainer/job/lane_tree.h"

#include <bit>

namespace lockstep::job {
namespace {

void collect_subtrees(data::Range subtree, data::Range held, std::vector<data::Range>& found) {
  if (subtree.end <= held.begin || held.end <= subtree.begin) return;
  if (held.begin <= subtree.begin && subtree.end <= held.end) {
    found.push_back(subtree);
    return;
  }
  collect_subtrees({subtree.begin, split_point(subtree)}, held, found);
  collect_subtrees({split_point(subtree), subtree.end}, held, found);
}

}  // namespace

int64_t split_point(data::Range subtree) {
  return subtree.begin +
         static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(subtree.size() - 1)));
}

std::vector<data::Range> subtrees_within(data::Range held, int64_t lanes) {
  std::vector<data::Range> found;
  collect_subtrees({0, lanes}, held, found);
  return found;
}

}  // namespace lockstep::job
