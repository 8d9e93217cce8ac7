#include "trainer/graph/apply.h"
#include <utility>
#include "trainer/tensor/tensor.h"

namespace lockstep {
namespace {

thread_local Context thread_context;

}  // namespace

const Context& current_context() { return thread_context; }

ContextScope::ContextScope(const Context& context)
    : outer_(std::exchange(thread_context, context)) {
  hide_values(context.first_traced_id);
}

ContextScope::~ContextScope() {
  thread_context = outer_;
  hide_values(outer_.first_traced_id);
}

namespace {

/// The node as the eager tape keeps it, holding on to no memory that backward does not read.
Node for_tape(Node node) {
  const OpInfo& info = node.op.info();
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!info.saved_inputs.contains(i)) node.inputs[i] = node.inputs[i].with_memory(nullptr);
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (info.saved_outputs.contains(i) || info.intermediates.contains(i)) continue;
    node.outputs[i] = node.outputs[i].with_memory(nullptr);
  }
  return node;
}

}  // namespace

Tensors Apply::operator()(const Op& op, const Tensors& inputs) const {
  const Context& context = current_context();
  for (const Tensor& input : inputs) {
    if (!input.defined()) throw InputError("{}: an input is undefined", op.name());
    if (context.tracing) input.mark_as_traced();
  }
  Tensors outputs;
  for (Spec& spec : op.infer(specs_of(inputs))) {
    outputs.push_back(context.tracing ? Tensor::placeholder(std::move(spec))
                                      : Tensor::uninitialized(std::move(spec)));
  }
  if (!context.tracing) {
    const ProfileSpan span(op.name());
    op.run(Stream::of(inputs[0].device()), inputs, outputs);
  }
  if (context.graph != nullptr) {
    std::vector<Node>& nodes = context.graph->nodes;
    Node node{op, inputs, outputs,
              context.in_backward || (!nodes.empty() && nodes.back().is_backward)};
    nodes.push_back(context.tracing ? std::move(node) : for_tape(std::move(node)));
  }

  Tensors visible;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!op.info().intermediates.contains(i)) visible.push_back(std::move(outputs[i]));
  }
  return visible;
}

}  // namespace lockstep
