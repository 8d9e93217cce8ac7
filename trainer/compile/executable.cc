#include "trainer/compile/executable.h"

#include <algorithm>

namespace lockstep::compile {

Tensors Executable::run(const Tensors& inputs, const InputLayout& layout) {
  // An output of the last run may come back as an input, and this run must not write over it.
  const auto is_in_arena = [&](const Tensor& input) {
    return !input.memory().owner_before(arena_) && !arena_.owner_before(input.memory());
  };
  if (arena_ && std::ranges::any_of(inputs, is_in_arena)) {
    arena_ = allocate(inputs[0].device(), arena_bytes_);
    for (Replay& replay : replays_) replay.place_in(arena_);
  }
  return replay_for(layout.capacities()).run(inputs, layout);
}

bool Executable::needs_exact_capacities() const {
  return std::ranges::any_of(program_.graph.nodes, [](const Node& node) {
    return node.op.info().runs_at_capacity && node.inputs[0].device() != Device::kCpu;
  });
}

Replay& Executable::replay_for(std::vector<int64_t> capacities) {
  const bool exact = needs_exact_capacities();
  if (!exact && !replays_.empty()) {
    std::ranges::transform(capacities, replays_.front().capacities(), capacities.begin(),
                           std::ranges::max);
  }
  if (const auto found = std::ranges::find(replays_, capacities, &Replay::capacities);
      found != replays_.end()) {
    replays_.splice(replays_.begin(), replays_, found);
    return *found;
  }

  while (replays_.size() >= (exact ? kMostReplays : 1)) replays_.pop_back();
  Replay& added = replays_.emplace_front(program_, capacities, reuse_memory_);
  if (arena_ && added.memory_plan().bytes <= arena_bytes_) {
    added.place_in(arena_);
    return added;
  }
  arena_.reset();
  arena_bytes_ = added.memory_plan().bytes;
  arena_ = allocate(added.device(), arena_bytes_);
  for (Replay& replay : replays_) replay.place_in(arena_);
  return added;
}

}  // namespace lockstep::compile
