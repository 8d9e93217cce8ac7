#include "comm/gpus.h"

#include <algorithm>

namespace lockstep::comm {

int choose_gpu(Group& group, const VisibleGpus& visible, const std::string& host, int local_rank,
               bool share_gpu) {
  int index = 0;
  const std::vector<std::string> choices = group.gather([&] {
    if (visible.gpus.empty()) throw InputError("no GPU can be used: {}", visible.why_none);
    index = local_rank % static_cast<int>(visible.gpus.size());
    return fmt::format("{} on {}", visible.gpus[index].uuid, host);
  });
  for (int rank = 0; rank < group.size() && !share_gpu; ++rank) {
    const auto first = std::ranges::find(choices, choices[rank]) - choices.begin();
    if (first == rank) continue;
    throw SharedError(InputError(
        "ranks {} and {} would both use {}; start one rank for each GPU, or pass --share_gpu or "
        "--device cpu",
        first, rank, choices[rank]));
  }
  return index;
}

}  // namespace lockstep::comm
