#include "trainer/compile/engine.h"
#include <algorithm>
#include <atomic>
#include <numeric>
#include "base/log.h"
#include "base/text.h"

namespace lockstep::compile {

Program apply_engine(const Program& program, Engine& engine) {
  const Dataflow flow(program);
  const auto takes = [&](const Node& node) {
    return node.inputs[0].device() == engine.device() && engine.takes(node, flow);
  };
  return replace_groups(
      program, "engine:" + engine.name(), takes, [&](Program& group) -> GroupKernel {
        try {
          return engine.build(group);
        } catch (const Error& error) {
          log::warn("engine {} cannot build {}, which the ordinary kernels will run: {}",
                    engine.name(), list_ops(group), error.what());
          return nullptr;
        }
      });
}

size_t slot_of(const Program& group, const Tensor& value) {
  const auto position_in = [&](const Tensors& tensors) -> size_t {
    return std::ranges::find(tensors, value.id(), &Tensor::id) - tensors.begin();
  };
  const size_t input = position_in(group.inputs);
  return input < group.inputs.size() ? input : input + position_in(group.outputs);
}

void keep_in_memory(Program& group, const Tensor& value) {
  if (slot_of(group, value) == group.inputs.size() + group.outputs.size())
    group.outputs.push_back(value);
}

namespace {

/// A group of nodes as one op.
struct GroupOp {
  struct Shared {
    std::string name;
    Program body;
    GroupKernel kernel;
  };

  std::shared_ptr<const Shared> shared;
  OpInfo info;
  std::string ops;
  /// Unique, so that no two groups are taken for equal.
  int64_t group = 0;

  static constexpr auto attributes =
      std::tuple{AttributeField{"group", &GroupOp::group}, AttributeField{"ops", &GroupOp::ops}};

  Specs infer(const Specs& in) const {
    return specs_of(with_input_specs(shared->body, in).outputs);
  }
  void cpu(const KernelArgs& k) const { shared->kernel(k); }
  void cuda(const KernelArgs& k) const { shared->kernel(k); }
};

Op make_group_op(const std::string& name, const Program& body, GroupKernel kernel) {
  static std::atomic<int64_t> groups_made = 0;
  const auto shared =
      std::make_shared<GroupOp::Shared>(GroupOp::Shared{name, body, std::move(kernel)});
  OpInfo info{.name = shared->name};
  for (const Node& node : body.graph.nodes) {
    info.runs_at_capacity |= node.op.info().runs_at_capacity;
    info.chooses_by_sequences |= node.op.info().chooses_by_sequences;
    info.capturable &= node.op.info().capturable;
  }
  return GroupOp{shared, info, list_ops(body), groups_made++};
}

/// An edge is *inner* if both its nodes are taken and in the same half of the program. A node's
/// *depth* is the most edges that are not inner on any path to it, and a group is a set of nodes of
/// one depth joined by inner edges. So every edge between groups leads deeper, and none can close
/// a cycle.
class Partition {
 public:
  Partition(const Program& program, const std::function<bool(const Node&)>& takes)
      : program_(program), nodes_(program.graph.nodes), group_of_(nodes_.size()) {
    const Dataflow flow(program);
    std::iota(group_of_.begin(), group_of_.end(), 0);
    std::vector<int> depth(nodes_.size());

    for (size_t i = 0; i < nodes_.size(); ++i) {
      taken_.push_back(!changes_state(nodes_[i]) && takes(nodes_[i]));
      const std::vector<size_t>& before = predecessors_.emplace_back(must_precede(i, flow));

      const auto is_inner = [&](size_t from) {
        return taken_[from] && taken_[i] && nodes_[from].is_backward == nodes_[i].is_backward;
      };
      for (const size_t from : before)
        depth[i] = std::max(depth[i], depth[from] + (is_inner(from) ? 0 : 1));
      for (const size_t from : before) {
        if (!is_inner(from) || depth[from] != depth[i]) continue;
        const size_t absorbed = group_of_[from];
        std::ranges::replace(group_of_, absorbed, i);
      }
    }
  }

  /// Calls `emit(group, is taken)` for each group, after those that it depends on. A node that is
  /// not taken is a group of its own.
  void in_order(const std::function<void(Program, bool)>& emit) const {
    std::vector<bool> started(nodes_.size());
    const std::function<void(size_t)> visit = [&](size_t group) {
      if (started[group]) return;
      started[group] = true;
      for (size_t i = 0; i < nodes_.size(); ++i) {
        if (group_of_[i] != group) continue;
        for (const size_t from : predecessors_[i]) visit(group_of_[from]);
      }
      emit(extract(group), taken_[group]);
    };
    for (const size_t group : group_of_) visit(group);
  }

 private:
  static bool changes_state(const Node& node) { return !node.op.info().overwritten_inputs.empty(); }

  /// The producers of its inputs, and the nodes that it must stay behind because of changes to
  /// state.
  std::vector<size_t> must_precede(size_t index, const Dataflow& flow) const {
    const Node& node = nodes_[index];
    std::vector<size_t> before;
    for (const Tensor& input : node.inputs) {
      if (const Node* producer = flow.producer(input)) before.push_back(producer - nodes_.data());
    }
    for (size_t i = 0; i < index; ++i) {
      if (overwrites_input(nodes_[i], node) || overwrites_input(node, nodes_[i]) ||
          (changes_state(nodes_[i]) && changes_state(node))) {
        before.push_back(i);
      }
    }
    return before;
  }

  Program extract(size_t group) const {
    Program body;
    std::unordered_set<uint64_t> known;
    std::unordered_set<uint64_t> used_outside;
    for (const Tensor& output : program_.outputs) used_outside.insert(output.id());
    for (size_t i = 0; i < nodes_.size(); ++i) {
      for (const Tensor& input : nodes_[i].inputs) {
        if (group_of_[i] != group) {
          used_outside.insert(input.id());
        } else if (known.insert(input.id()).second) {
          body.inputs.push_back(input);
        }
      }
      if (group_of_[i] != group) continue;
      body.graph.nodes.push_back(nodes_[i]);
      for (const Tensor& output : nodes_[i].outputs) known.insert(output.id());
    }
    for (const Node& node : body.graph.nodes) {
      std::ranges::copy_if(
          node.outputs, std::back_inserter(body.outputs),
          [&](const Tensor& output) { return used_outside.contains(output.id()); });
    }
    return body;
  }

  const Program& program_;
  const std::vector<Node>& nodes_;
  /// A group goes by the index of its last node.
  std::vector<size_t> group_of_;
  std::vector<bool> taken_;
  std::vector<std::vector<size_t>> predecessors_;
};

}  // namespace

Program replace_groups(const Program& program, const std::string& op_name,
                       const std::function<bool(const Node&)>& takes,
                       const std::function<GroupKernel(Program& group)>& build) {
  Rewriter rewriter(program);
  Partition(program, takes).in_order([&](Program group, bool is_taken) {
    GroupKernel kernel = is_taken && !group.outputs.empty() ? build(group) : nullptr;
    if (!kernel) {
      for (const Node& node : group.graph.nodes) rewriter.copy(node);
      return;
    }
    const Node whole{make_group_op(op_name, group, std::move(kernel)), group.inputs, group.outputs,
                     group.graph.nodes[0].is_backward};
    rewriter.copy(whole);
  });
  return rewriter.finish();
}

std::string list_ops(const Program& program) {
  std::vector<std::string> names;
  for (const Node& node : program.graph.nodes) names.emplace_back(node.op.name());
  return join(names, "+");
}

}  // namespace lockstep::compile
