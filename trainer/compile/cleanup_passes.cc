#include <algorithm>
#include <map>

#include "trainer/compile/passes.h"

namespace lockstep::compile {

Program remove_dead_code(const Program& program) {
  std::unordered_set<uint64_t> needed;
  for (const Tensor& output : program.outputs) needed.insert(output.id());
  Program result = program;
  std::vector<Node>& nodes = result.graph.nodes;
  for (size_t i = nodes.size(); i-- > 0;) {
    const auto is_needed = [&](const Tensor& output) { return needed.contains(output.id()); };
    if (nodes[i].op.info().overwritten_inputs.empty() &&
        std::ranges::none_of(nodes[i].outputs, is_needed)) {
      nodes.erase(nodes.begin() + i);
      continue;
    }
    for (const Tensor& input : nodes[i].inputs) needed.insert(input.id());
  }
  return result;
}

Program merge_common_subexpressions(const Program& program) {
  const Dataflow flow(program);
  Rewriter rewriter(program);
  std::multimap<std::vector<uint64_t>, const Node*> computed;
  for (const Node& node : program.graph.nodes) {
    std::vector<uint64_t> inputs;
    for (const Tensor& input : node.inputs) inputs.push_back(rewriter[input].id());
    const auto [first, last] = computed.equal_range(inputs);
    const auto twin = std::find_if(first, last, [&](const auto& entry) {
      return entry.second->op == node.op && flow.can_move(*entry.second, node);
    });
    if (twin != last) {
      rewriter.replace(node.outputs, rewriter[twin->second->outputs]);
    } else {
      rewriter.copy(node);
      computed.emplace(inputs, &node);
    }
  }
  return rewriter.finish();
}

Program fold_constants(const Program& program) {
  Rewriter rewriter(program);
  std::unordered_set<uint64_t>& constants = rewriter.result().constants;
  for (const Node& node : program.graph.nodes) {
    const Tensors inputs = rewriter[node.inputs];
    const auto varies = [](const Tensor& tensor) { return tensor.spec().rows.is_varying(); };
    bool is_constant =
        std::ranges::none_of(inputs, varies) && std::ranges::none_of(node.outputs, varies);
    for (size_t i = 0; i < inputs.size(); ++i) {
      is_constant &=
          constants.contains(inputs[i].id()) || node.op.info().spec_only_inputs.contains(i);
    }
    if (!is_constant) {
      rewriter.copy(node);
      continue;
    }
    Tensors outputs;
    for (const Tensor& output : node.outputs) {
      constants.insert(outputs.emplace_back(Tensor::uninitialized(output.spec())).id());
    }
    node.op.run(Stream::of(inputs[0].device()), inputs, outputs);
    rewriter.replace(node.outputs, outputs);
  }
  return rewriter.finish();
}

}  // namespace lockstep::compile
