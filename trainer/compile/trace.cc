#include "trainer/compile/trace.h"

#include <algorithm>

#include "trainer/compile/guards.h"
#include "trainer/graph/apply.h"
#include "trainer/tensor/tensor.h"

namespace lockstep::compile {
namespace {

using Kind = TrackedVariable::Kind;

void track_inputs(Tracker& tracker, size_t count) {
  // The length goes first: the guards after it index the list.
  tracker.track(&tracker, {Kind::kContainer, "inputs", [](const InputSignatures& inputs) {
                             return fmt::format("of length {}", inputs.size());
                           }});
  for (size_t i = 0; i < count; ++i) {
    tracker.track(&tracker, {Kind::kInput, fmt::format("inputs[{}]", i),
                             [i](const InputSignatures& inputs) { return inputs[i]; }});
  }
}

size_t first_position(const Tensors& tensors, const Tensor& tensor) {
  return std::ranges::find(tensors, tensor.id(), &Tensor::id) - tensors.begin();
}

/// Whether anything but the program, and the one handle given here, holds the tensor's memory.
bool is_held_elsewhere(const Tensor& tensor, const Program& program) {
  int64_t mentions = 1 + std::ranges::count(program.outputs, tensor.id(), &Tensor::id);
  for (const Node& node : program.graph.nodes)
    mentions += std::ranges::count(node.inputs, tensor.id(), &Tensor::id);
  return tensor.memory().use_count() > mentions;
}

/// Sorts the captured tensors into constants, which no one else can reach to change, and buffers.
/// Layers have tracked their own. For any other buffer the source is the graph's own handle.
void classify_captured(Program& program, Tracker& tracker, uint64_t first_traced_id) {
  for (const Tensor& tensor : program.captured()) {
    if (tensor.id() >= first_traced_id && tensor.name().empty() &&
        !is_held_elsewhere(tensor, program)) {
      if (tensor.spec().rows.is_varying())
        refuse_while_tracing("a new tensor whose rows vary (fill_like can)");
      program.constants.insert(tensor.id());
    } else if (std::ranges::count(tracker.guards(), tensor.name(), &TrackedVariable::source) == 0) {
      tracker.track(tensor.memory().get(),
                    {Kind::kBuffer, tensor.name().empty() ? "(unnamed)" : tensor.name(),
                     [tensor](auto& /*inputs*/) { return describe_identity(tensor); }});
    }
  }
}

/// A replay would not renew a constant, and may work on a copy of an input.
void check_overwrites(const Program& program) {
  for (const Node& node : program.graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Tensor& input = node.inputs[i];
      if (node.op.info().overwritten_inputs.contains(i) &&
          (input.is_placeholder() || program.constants.contains(input.id()))) {
        throw HiddenValueError("{} overwrites a tensor that is neither a parameter nor a buffer",
                               node.op.name());
      }
    }
  }
}

}  // namespace

InputSignatures signatures_of(const Tensors& inputs, const InputLayout& layout) {
  InputSignatures signatures = layout.signatures();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const size_t first = first_position(inputs, inputs[i]);
    if (first != i) signatures[i] = fmt::format("inputs[{}] again", first);
  }
  return signatures;
}

Trace trace(const Function& function, const Tensors& inputs) {
  const InputLayout layout(specs_of(inputs));
  Tracker tracker(signatures_of(inputs, layout));
  track_inputs(tracker, inputs.size());

  tracker.track(&tracker, {Kind::kScalar, "precision", [](const InputSignatures& /*inputs*/) {
                             return lockstep::to_string(to_attribute(current_context().precision));
                           }});
  const uint64_t first_traced_id = Tensor::placeholder({}).id();
  Program program;
  for (const Spec& spec : layout.mirror(layout.capacities()))
    program.inputs.push_back(Tensor::placeholder(spec));
  try {
    const ContextScope tracing({.graph = &program.graph,
                                .tracing = true,
                                .first_traced_id = first_traced_id,
                                .precision = current_context().precision});
    Tensors arguments;
    for (const Tensor& input : inputs)
      arguments.push_back(program.inputs[first_position(inputs, input)]);
    program.outputs = function(arguments);
    classify_captured(program, tracker, first_traced_id);
    check_overwrites(program);
  } catch (const HiddenValueError& error) {
    return {.why_not = error.what(), .guards = tracker.guards()};
  }
  return {.program = std::move(program), .guards = tracker.guards()};
}

}  // namespace lockstep::compile
