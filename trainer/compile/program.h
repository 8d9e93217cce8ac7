#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "trainer/graph/op.h"

namespace lockstep::compile {

using Function = std::function<Tensors(const Tensors&)>;

/// A graph with a signature. Its inputs, and the outputs of its nodes, are placeholders. Any tensor
/// in it that has memory is *captured*: state that is read, and perhaps overwritten, where it lies.
struct Program {
  Tensors inputs;
  Graph graph;
  Tensors outputs;
  /// The ids of the captured tensors that nothing can change.
  std::unordered_set<uint64_t> constants;

  /// Each once, in order of appearance.
  Tensors captured() const;
};

/// Who makes and who reads each value of a program, which must outlive this.
class Dataflow {
 public:
  explicit Dataflow(const Program& program);

  /// Null for an input or a captured tensor.
  const Node* producer(const Tensor& value) const;
  /// How many node inputs and program outputs need the value itself, and not just its spec.
  int readers(const Tensor& value) const;
  /// Whether `node` would read the same values if it ran just before `later`. One that overwrites
  /// its own input never would.
  bool can_move(const Node& node, const Node& later) const;

  /// The node that makes `value`, if its op is a `Definition` and it could be part of `reader`.
  template <class Definition>
  const Node* made_by(const Tensor& value, const Node& reader) const {
    const Node* node = producer(value);
    return node != nullptr && node->op.as<Definition>() && can_move(*node, reader) ? node : nullptr;
  }
  /// Likewise, and only if `value` has no other reader, so that fusing the two saves it altogether.
  template <class Definition>
  const Node* made_only_for(const Tensor& value, const Node& reader) const {
    return readers(value) == 1 ? made_by<Definition>(value, reader) : nullptr;
  }

 private:
  std::unordered_map<uint64_t, const Node*> producers_;
  std::unordered_map<uint64_t, int> readers_;
};

/// Whether `writer` overwrites an input of `reader`.
bool overwrites_input(const Node& writer, const Node& reader);

/// Builds a new program from an old one, node by node. Every new node's outputs are inferred
/// afresh, so specs stay right whatever is replaced. Tensors that are passed in are the old ones.
class Rewriter {
 public:
  explicit Rewriter(const Program& source) : Rewriter(source, specs_of(source.inputs)) {}
  Rewriter(const Program& source, const Specs& input_specs);

  /// What stands for `old` in the new program. A tensor that is not the source's stands for itself.
  Tensor operator[](const Tensor& old) const;
  Tensors operator[](const Tensors& old) const;
  void replace(const Tensors& old, const Tensors& replacements);

  /// Appends a node in place of `old`, whose outputs its first ones replace. Returns all of them.
  Tensors substitute(const Node& old, const Op& op, const Tensors& inputs);
  Tensors copy(const Node& node) { return substitute(node, node.op, node.inputs); }

  Program& result() { return result_; }
  Program finish();

 private:
  const Program& source_;
  Program result_;
  std::unordered_map<uint64_t, Tensor> replacements_;
};

/// Placeholders for what `op` gives for these inputs.
Tensors infer_outputs(const Op& op, const Tensors& inputs);

/// The same program for inputs of other capacities.
Program with_input_specs(const Program& program, const Specs& specs);

}  // namespace lockstep::compile
