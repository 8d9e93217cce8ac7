#include "trainer/compile/executable.h"
#include <algorithm>
#include "trainer/graph/apply.h"

namespace lockstep::compile {
namespace {

Device device_of(const Program& program) {
  if (!program.graph.nodes.empty()) return program.graph.nodes[0].inputs[0].device();
  return program.inputs.empty() ? Device::kCpu : program.inputs[0].device();
}

}  // namespace

Replay::Replay(const Program& program, const std::vector<int64_t>& capacities, bool reuse_memory)
    : program_(with_input_specs(program, InputLayout(specs_of(program.inputs)).mirror(capacities))),
      layout_(specs_of(program_.inputs)),
      device_(device_of(program_)),
      plan_(plan_memory(program_, /*hold_inputs=*/device_ != Device::kCpu, reuse_memory)) {
  const auto note = [&](Tensors& tensors) {
    for (Tensor& tensor : tensors) {
      if (tensor.device() != device_) throw InputError("a static graph must stay on one device");
      if (plan_.offsets.contains(tensor.id())) {
        mentions_.push_back(&tensor);
      } else if (plan_.destinations.contains(tensor.id())) {
        tensor = tensor.with_memory(plan_.destinations.at(tensor.id()).memory());
      } else if (tensor.is_placeholder()) {
        const auto input = std::ranges::find(program_.inputs, tensor.id(), &Tensor::id);
        input_mentions_.emplace_back(&tensor, input - program_.inputs.begin());
      }
    }
  };
  for (const Tensor& output : program_.outputs) returns_state_.push_back(!output.is_placeholder());
  note(program_.inputs);
  for (Node& node : program_.graph.nodes) {
    note(node.inputs);
    note(node.outputs);
  }
  note(program_.outputs);
}

void Replay::place_in(const Arena& arena) {
  for (Tensor* tensor : mentions_) {
    const size_t offset = plan_.offsets.at(tensor->id());
    *tensor =
        tensor->with_memory(arena ? arena.part(offset, tensor->spec().capacity_bytes()) : nullptr);
  }
  launches_.clear();
}

void Replay::bind_inputs(const Tensors& inputs) {
  for (const auto& [tensor, index] : input_mentions_)
    *tensor = tensor->with_memory(inputs[index].memory());
  if (device_ == Device::kCpu) return;
  // Whole capacities are copied, since a count may be known to the GPU alone.
  for (size_t i = 0; i < inputs.size(); ++i) {
    copy_bytes(device_, program_.inputs[i].memory().get(), inputs[i].memory().get(),
               inputs[i].spec().capacity_bytes());
  }
}

Tensors Replay::run(const Tensors& inputs, const InputLayout& layout) {
  layout_.copy_counts_from(layout);
  bind_inputs(inputs);
  if (device_ == Device::kCpu || !has_run_ || current_context().profiler != nullptr) {
    run_nodes(0, program_.graph.nodes.size());
    has_run_ = true;
  } else {
    if (launches_.empty()) capture();
    for (const auto& launch : launches_) launch();
  }
  Tensors outputs = program_.outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (returns_state_[i]) continue;
    outputs[i] = Tensor::placeholder(layout_.translate(outputs[i].spec(), layout))
                     .with_memory(outputs[i].memory());
  }
  for (const auto& [tensor, index] : input_mentions_) *tensor = tensor->with_memory(nullptr);
  return outputs;
}

void Replay::run_nodes(size_t begin, size_t end) const {
  Stream& stream = Stream::of(device_);
  for (size_t i = begin; i < end; ++i) {
    const Node& node = program_.graph.nodes[i];
    const ProfileSpan span(node.op.name());
    node.op.run(stream, node.inputs, node.outputs);
  }
}

void Replay::capture() {
  Stream::of(device_).recycle_scratch();  // To free memory would spoil a capture.
  scratch_ = Stream::of(device_).scratch_arena();
  const std::vector<Node>& nodes = program_.graph.nodes;
  const auto can_capture = [&](size_t i) {
    return nodes[i].op.is_capturable(specs_of(nodes[i].inputs));
  };
  std::vector<std::function<void()>> launches;
  for (size_t begin = 0, end = 0; begin < nodes.size(); begin = end) {
    const bool capturable = can_capture(begin);
    while (end < nodes.size() && can_capture(end) == capturable) ++end;
    launches.emplace_back([this, begin, end] { run_nodes(begin, end); });
    if constexpr (kBuiltWithCuda) {
      if (capturable) launches.back() = capture_cuda_graph(Stream::of(device_), launches.back());
    }
  }
  launches_ = std::move(launches);
}

Executable::Executable(Program program, bool reuse_memory)
    : program_(std::move(program)), reuse_memory_(reuse_memory) {
  const InputLayout layout(specs_of(program_.inputs));
  is_exact_.resize(layout.extents().size());
  largest_.resize(layout.extents().size());
  const auto keep_exact = [&](const Extent& extent) {
    if (!extent.is_varying()) return;
    if (const size_t index = layout.index_of(extent); index < is_exact_.size()) {
      is_exact_[index] = true;
    } else {  // An op has made this extent, from any of the others.
      is_exact_.assign(is_exact_.size(), true);
    }
  };
  for (const Node& node : program_.graph.nodes) {
    const OpInfo& info = node.op.info();
    for (const Tensor& input : node.inputs) {
      const Spec& spec = input.spec();
      if (spec.device == Device::kCpu) continue;
      if (info.runs_at_capacity) keep_exact(spec.rows);
      if (info.chooses_by_sequences && !spec.levels.empty())
        keep_exact(spec.levels.back().sequences());
    }
  }
}

Tensors Executable::run(const Tensors& inputs, const InputLayout& layout) {
  // An output of the last run may come back as an input, and this run must not write over it.
  const auto is_in_arena = [&](const Tensor& input) { return arena_.holds(input.memory()); };
  if (std::ranges::any_of(inputs, is_in_arena)) {
    arena_ = Arena(inputs[0].device(), arena_.size());
    for (Replay& replay : replays_) replay.place_in(arena_);
  }
  return replay_for(layout.capacities()).run(inputs, layout);
}

Replay& Executable::replay_for(std::vector<int64_t> capacities) {
  for (size_t i = 0; i < capacities.size(); ++i) {
    if (is_exact_[i]) continue;
    if (capacities[i] > largest_[i]) replays_.clear();
    capacities[i] = largest_[i] = std::max(capacities[i], largest_[i]);
  }
  if (const auto found = std::ranges::find(replays_, capacities, &Replay::capacities);
      found != replays_.end()) {
    replays_.splice(replays_.begin(), replays_, found);
    return *found;
  }

  if (replays_.size() == kMostReplays) replays_.pop_back();
  Replay& added = replays_.emplace_front(program_, capacities, reuse_memory_);
  if (arena_ && added.memory_plan().bytes <= arena_.size()) {
    added.place_in(arena_);
    return added;
  }
  for (Replay& replay : replays_) replay.place_in({});
  arena_ = {};
  arena_ = Arena(added.device(), added.memory_plan().bytes);
  for (Replay& replay : replays_) replay.place_in(arena_);
  return added;
}

}  // namespace lockstep::compile
