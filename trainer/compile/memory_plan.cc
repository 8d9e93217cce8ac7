#include "trainer/compile/memory_plan.h"

#include <algorithm>
#include <map>
#include "trainer/graph/basic_ops.h"

namespace lockstep::compile {
namespace {

/// A run of the arena that is in use from the node `first` to the node `last`, both included. Its
/// values take each other's place.
struct Lifetime {
  std::vector<uint64_t> values;
  size_t bytes;
  size_t first;
  size_t last;
  size_t offset = 0;
};

/// By a value's id, the last node that reads it. A program's output is read after all nodes.
using LastReaders = std::unordered_map<uint64_t, size_t>;

LastReaders last_readers_in(const Program& program) {
  const std::vector<Node>& nodes = program.graph.nodes;
  LastReaders last;
  for (size_t now = 0; now < nodes.size(); ++now) {
    for (size_t i = 0; i < nodes[now].inputs.size(); ++i) {
      if (!nodes[now].op.info().spec_only_inputs.contains(i)) last[nodes[now].inputs[i].id()] = now;
    }
  }
  for (const Tensor& output : program.outputs) last[output.id()] = nodes.size();
  return last;
}

/// Views of one buffer are different tensors, so this compares addresses.
bool overlap(const Tensor& a, const Tensor& b) {
  const std::less before;
  return !a.is_placeholder() && !b.is_placeholder() &&
         before(a.memory().get(), b.memory().get() + b.spec().capacity_bytes()) &&
         before(b.memory().get(), a.memory().get() + a.spec().capacity_bytes());
}

/// The values whose last use is a Store, and whose destination nothing touches before it.
std::unordered_map<uint64_t, Tensor> destinations_in(const Program& program,
                                                     const LastReaders& last) {
  const Dataflow flow(program);
  const std::vector<Node>& nodes = program.graph.nodes;
  std::unordered_map<uint64_t, Tensor> destinations;
  for (size_t now = 0; now < nodes.size(); ++now) {
    const Node& store = nodes[now];
    if (store.op.as<Store>() == nullptr) continue;
    const Node* producer = flow.producer(store.inputs[1]);
    if (producer == nullptr || last.at(store.inputs[1].id()) != now) continue;
    const auto is_destination = std::bind_front(overlap, store.inputs[0]);
    const bool is_touched = std::any_of(producer, &store, [&](const Node& between) {
      return std::ranges::any_of(between.inputs, is_destination);
    });
    if (!is_touched) destinations[store.inputs[1].id()] = store.inputs[0];
  }
  return destinations;
}

/// An input whose memory the node's first output may take.
const Tensor* reusable_input(const Node& node, size_t now, const LastReaders& last) {
  const OpInfo& info = node.op.info();
  for (const Tensor& input : node.inputs) {
    bool is_free = last.contains(input.id()) && last.at(input.id()) == now &&
                   input.spec().is_like(node.outputs[0].spec());
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      is_free &= node.inputs[i].id() != input.id() || info.reusable_inputs.contains(i) ||
                 info.spec_only_inputs.contains(i);
    }
    if (is_free) return &input;
  }
  return nullptr;
}

std::vector<Lifetime> lifetimes_in(const Program& program, const LastReaders& last,
                                   const MemoryPlan& plan, bool hold_inputs, bool reuse) {
  std::vector<Lifetime> lifetimes;
  std::unordered_map<uint64_t, size_t> index_of;
  const auto place = [&](const Tensor& value, size_t now, const Tensor* predecessor) {
    if (plan.destinations.contains(value.id())) return;
    if (predecessor != nullptr && index_of.contains(predecessor->id())) {
      index_of[value.id()] = index_of[predecessor->id()];
    } else {
      const size_t blocks =
          (value.spec().capacity_bytes() + kMemoryAlignment - 1) / kMemoryAlignment;
      index_of[value.id()] = lifetimes.size();
      lifetimes.push_back({{}, blocks * kMemoryAlignment, now, now});
    }
    Lifetime& lifetime = lifetimes[index_of[value.id()]];
    lifetime.values.push_back(value.id());
    if (last.contains(value.id())) lifetime.last = last.at(value.id());
  };

  for (const Tensor& input : hold_inputs ? program.inputs : Tensors()) place(input, 0, nullptr);
  for (size_t now = 0; const Node& node : program.graph.nodes) {
    for (size_t i = 0; i < node.outputs.size(); ++i)
      place(node.outputs[i], now, reuse && i == 0 ? reusable_input(node, now, last) : nullptr);
    ++now;
  }
  return lifetimes;
}

}  // namespace

// Largest first, each in the lowest gap that is free for all its life.
MemoryPlan plan_memory(const Program& program, bool hold_inputs, bool reuse) {
  const LastReaders last = last_readers_in(program);
  MemoryPlan plan;
  if (reuse) plan.destinations = destinations_in(program, last);
  std::vector<Lifetime> values = lifetimes_in(program, last, plan, hold_inputs, reuse);
  std::ranges::stable_sort(values, std::greater(), &Lifetime::bytes);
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
    for (const uint64_t id : value->values) plan.offsets[id] = value->offset;
    plan.bytes = std::max(plan.bytes, value->offset + value->bytes);
  }
  return plan;
}

}  // namespace lockstep::compile
