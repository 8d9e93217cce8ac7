#include "trainer/compile/dump.h"

#include <algorithm>

#include "base/file_system.h"
#include "base/text.h"

namespace lockstep::compile {
namespace {

/// Numbers values in order of appearance. State goes by its name.
class ValueNames {
 public:
  explicit ValueNames(const Program& program) : program_(program) {}

  size_t number(const Tensor& value) {
    return numbers_.emplace(value.id(), numbers_.size()).first->second;
  }

  std::string operator()(const Tensor& value) {
    if (!value.name().empty()) return quote(value.name());
    const char* kind = program_.constants.contains(value.id()) ? "constant" : "buffer";
    if (value.is_placeholder()) kind = "";
    return fmt::format("%{}{}", kind, number(value));
  }

  std::string list(const Tensors& values) {
    std::vector<std::string> names;
    for (const Tensor& value : values) names.push_back((*this)(value));
    return join(names);
  }

 private:
  const Program& program_;
  std::unordered_map<uint64_t, size_t> numbers_;
};

/// Names come from users' configs, and must stay inside their quotes.
std::string dot_string(std::string_view text) {
  std::string escaped = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') escaped += '\\';
    escaped += c == '&' ? "&amp;" : std::string(1, c);
  }
  return escaped + '"';
}

}  // namespace

std::string to_text(const Program& program, const MemoryPlan* plan) {
  ValueNames name(program);
  const auto declare = [&](const Tensors& values) {
    std::vector<std::string> items;
    for (const Tensor& value : values) {
      items.push_back(fmt::format("{}: {}", name(value), to_string(value.spec())));
      if (plan != nullptr && plan->offsets.contains(value.id()))
        items.back() += fmt::format(" @{}", plan->offsets.at(value.id()));
    }
    return join(items);
  };

  std::string text = plan != nullptr ? fmt::format("arena {}\n", format_bytes(plan->bytes)) : "";
  text += fmt::format("inputs {}\n", declare(program.inputs));
  std::optional<bool> in_backward;
  for (const Node& node : program.graph.nodes) {
    if (in_backward != node.is_backward) text += node.is_backward ? "backward\n" : "forward\n";
    in_backward = node.is_backward;
    const std::string inputs = name.list(node.inputs);
    text += fmt::format("  {}{}{}({})\n", declare(node.outputs), node.outputs.empty() ? "" : " = ",
                        to_string(node.op), inputs);
  }
  return text + fmt::format("outputs {}\n", name.list(program.outputs));
}

std::string to_text(const Guards& guards) {
  std::string text;
  for (const TrackedVariable& guard : guards) {
    text += fmt::format("guard {} {} is {}\n", to_string(guard.kind), quote(guard.source),
                        guard.traced);
  }
  return text;
}

std::string to_dot(const Program& program) {
  ValueNames name(program);
  const Dataflow flow(program);
  const std::vector<Node>& nodes = program.graph.nodes;
  std::string dot =
      "digraph {\n  node [shape=box, style=filled, fillcolor=white];\n  outputs [shape=ellipse];\n";
  for (const Tensors& sources : {program.inputs, program.captured()}) {
    for (const Tensor& value : sources) {
      const std::string label = value.name().empty() ? name(value) : value.name();
      dot +=
          fmt::format("  v{} [shape=ellipse, label={}];\n", name.number(value), dot_string(label));
    }
  }
  const auto add_edge = [&](const Tensor& value, const std::string& to, bool spec_only) {
    const Node* producer = flow.producer(value);
    const std::string from = producer != nullptr ? fmt::format("n{}", producer - nodes.data())
                                                 : fmt::format("v{}", name.number(value));
    dot += fmt::format("  {} -> {} [label={}{}];\n", from, to, dot_string(to_string(value.spec())),
                       spec_only ? ", style=dotted" : "");
  };
  for (size_t n = 0; n < nodes.size(); ++n) {
    const Node& node = nodes[n];
    dot += fmt::format("  n{} [label={}, fillcolor={}];\n", n, dot_string(to_string(node.op)),
                       node.is_backward ? "mistyrose" : "lightblue");
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      add_edge(node.inputs[i], fmt::format("n{}", n), node.op.info().spec_only_inputs.contains(i));
    }
  }
  for (const Tensor& output : program.outputs) add_edge(output, "outputs", false);
  return dot + "}\n";
}

void GraphDump::write(std::string_view stage, const Program& program, const std::string& preamble,
                      const MemoryPlan* plan) {
  if (directory_.empty()) return;
  FileSystem& files = local_file_system();
  files.make_directories(directory_);
  for (const std::string& name :
       stages_ == 0 ? files.list(directory_) : std::vector<std::string>()) {
    const bool is_stale =
        name.starts_with(prefix_ + "-") && (name.ends_with(".txt") || name.ends_with(".dot"));
    if (is_stale) files.remove(join_path(directory_, name));
  }
  const std::string stem =
      join_path(directory_, fmt::format("{}-{:02}-{}", prefix_, stages_++, stage));
  files.write_synced(stem + ".txt", preamble + to_text(program, plan));
  files.write_synced(stem + ".dot", to_dot(program));
}

}  // namespace lockstep::compile
