#include "trainer/compile/memory_plan.h"

#include <algorithm>
#include <map>

namespace lockstep::compile {
namespace {

/// Alive from the node `first` to the node `last`, both included.
struct Lifetime {
  uint64_t id;
  size_t bytes;
  size_t first;
  size_t last;
  size_t offset = 0;
};

std::vector<Lifetime> lifetimes_in(const Program& program, bool hold_inputs) {
  std::vector<Lifetime> lifetimes;
  std::unordered_map<uint64_t, size_t> index_of;
  const auto begin = [&](const Tensor& value, size_t now) {
    const size_t blocks = (value.spec().capacity_bytes() + kMemoryAlignment - 1) / kMemoryAlignment;
    index_of[value.id()] = lifetimes.size();
    lifetimes.push_back({value.id(), blocks * kMemoryAlignment, now, now});
  };
  const auto extend = [&](const Tensor& value, size_t now) {
    if (index_of.contains(value.id())) lifetimes[index_of[value.id()]].last = now;
  };

  for (const Tensor& input : hold_inputs ? program.inputs : Tensors()) begin(input, 0);
  const std::vector<Node>& nodes = program.graph.nodes;
  for (size_t now = 0; now < nodes.size(); ++now) {
    for (size_t i = 0; i < nodes[now].inputs.size(); ++i) {
      if (!nodes[now].op.info().spec_only_inputs.contains(i)) extend(nodes[now].inputs[i], now);
    }
    for (const Tensor& output : nodes[now].outputs) begin(output, now);
  }
  for (const Tensor& output : program.outputs) extend(output, nodes.size());
  return lifetimes;
}

}  // namespace

// Largest first, each in the lowest gap that is free for all its life.
MemoryPlan plan_memory(const Program& program, bool hold_inputs, bool reuse) {
  std::vector<Lifetime> values = lifetimes_in(program, hold_inputs);
  std::ranges::stable_sort(values, std::greater(), &Lifetime::bytes);
  MemoryPlan plan;
  for (auto value = values.begin(); value != values.end(); ++value) {
    std::multimap<size_t, size_t> occupied;
    for (auto placed = values.begin(); placed != value; ++placed) {
      if (reuse && (placed->last < value->first || value->last < placed->first)) continue;
      occupied.emplace(placed->offset, placed->offset + placed->bytes);
    }
    for (const auto& [begin, end] : occupied) {
      if (value->offset + value->bytes <= begin) break;
      value->offset = std::max(value->offset, end);
    }
    plan.offsets[value->id] = value->offset;
    plan.bytes = std::max(plan.bytes, value->offset + value->bytes);
  }
  return plan;
}

}  // namespace lockstep::compile
