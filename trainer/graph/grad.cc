#include "trainer/graph/grad.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "trainer/graph/apply.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/tensor/tensor.h"

namespace lockstep {
namespace {

using Ids = std::unordered_set<uint64_t>;

/// The variables, and every float that is computed from their values.
Ids dependents_of(const Tensors& variables, const Graph& tape) {
  Ids dependents;
  for (const Tensor& variable : variables) dependents.insert(variable.id());
  for (const Node& node : tape.nodes) {
    bool depends = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      depends |=
          dependents.contains(node.inputs[i].id()) && !node.op.info().spec_only_inputs.contains(i);
    }
    for (const Tensor& output : node.outputs) {
      if (depends && output.dtype() == DType::kF32) dependents.insert(output.id());
    }
  }
  return dependents;
}

void accumulate(Gradient& total, const Gradient& part) {
  if (part.dense.defined()) {
    total.dense = total.dense.defined() ? add(total.dense, part.dense) : part.dense;
  }
  total.sparse.insert(total.sparse.end(), part.sparse.begin(), part.sparse.end());
}

using Totals = std::unordered_map<uint64_t, Gradient>;

void pass_back(const Node& node, const Ids& dependents, Totals& totals) {
  Tensors output_gradients;
  for (const Tensor& output : node.outputs) {
    const auto total = totals.extract(output.id());
    if (total && !total.mapped().sparse.empty()) {
      throw InputError("an embedding's table must be a parameter, not the result of {}",
                       node.op.name());
    }
    output_gradients.push_back(total ? total.mapped().dense : Tensor());
  }
  if (std::ranges::none_of(output_gradients, &Tensor::defined)) return;

  std::vector<bool> needs;
  for (const Tensor& input : node.inputs) needs.push_back(dependents.contains(input.id()));
  Gradients parts;
  try {
    parts = node.op.vjp({node.inputs, node.outputs, output_gradients, needs});
  } catch (const HiddenValueError& error) {
    if (current_context().tracing) throw;
    throw HiddenValueError(
        "the gradient of {}: {}. Its `info` must list what `vjp` reads, in saved_inputs and "
        "saved_outputs",
        node.op.name(), error.what());
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    if (needs.at(i)) accumulate(totals[node.inputs[i].id()], parts[i]);
  }
}

/// The variables by the first node that reads each, which is the last that adds to its gradient.
std::multimap<size_t, size_t> by_first_reader(const Tensors& variables, const Graph& tape) {
  std::unordered_map<uint64_t, size_t> first_reader;
  for (size_t i = 0; i < tape.nodes.size(); ++i) {
    for (const Tensor& input : tape.nodes[i].inputs) first_reader.try_emplace(input.id(), i);
  }
  std::multimap<size_t, size_t> order;
  for (size_t i = 0; i < variables.size(); ++i) order.emplace(first_reader[variables[i].id()], i);
  return order;
}

/// Takes nodes off the tape as it goes, so that each activation is freed after its last use.
Gradients walk_back(Graph tape, const Tensor& result, const Tensors& variables,
                    const GradientListener& listener) {
  Context backward = current_context();
  backward.in_backward = true;
  const ContextScope scope(backward);

  const Ids dependents = dependents_of(variables, tape);
  const std::multimap<size_t, size_t> order = by_first_reader(variables, tape);
  Totals totals;
  if (dependents.contains(result.id())) totals[result.id()] = fill_like(result, 1);

  Gradients gradients(variables.size());
  for (const auto& [reader, variable] : order | std::views::reverse) {
    for (; tape.nodes.size() > reader; tape.nodes.pop_back())
      pass_back(tape.nodes.back(), dependents, totals);
    gradients[variable] = totals[variables[variable].id()];
    if (listener) listener(variable, gradients[variable]);
  }
  return gradients;
}

}  // namespace

ValueAndGradients grad(const std::function<Tensor()>& function, const Tensors& variables,
                       const GradientListener& listener) {
  Context recording = current_context();
  Graph* const outer = recording.graph;
  Graph tape;
  recording.graph = &tape;
  Tensor value;
  {
    const ContextScope scope(recording);
    value = function();
  }
  if (outer != nullptr)
    outer->nodes.insert(outer->nodes.end(), tape.nodes.begin(), tape.nodes.end());
  return {value, walk_back(std::move(tape), value, variables, listener)};
}

}  // namespace lockstep
