#include "trainer/compile/pass_manager.h"

#include <algorithm>
#include <map>

#include "trainer/compile/passes.h"

namespace lockstep::compile {
namespace {

std::vector<Pass> passes_before_engines() {
  return {{"dead_code", remove_dead_code},
          {"common_subexpressions", merge_common_subexpressions},
          {"constant_folding", fold_constants},
          {"fuse_embedding_pool", fuse_embedding_pool},
          {"fuse_cross_entropy", fuse_cross_entropy}};
}

std::vector<Pass> passes_after_engines() {
  return {{"fuse_linear", fuse_linear}, {"fuse_elementwise", fuse_elementwise}};
}

/// Extents that a kernel decides are new with each inference, so specs are compared as text.
std::vector<std::string> described(const Tensors& tensors) {
  std::vector<std::string> specs;
  for (const Tensor& tensor : tensors) specs.push_back(to_string(tensor.spec()));
  return specs;
}

/// Each op that changes state, and the tensors that it changes.
std::vector<std::string> effects_of(const Program& program) {
  std::vector<std::string> effects;
  for (const Node& node : program.graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!node.op.info().overwritten_inputs.contains(i) || node.inputs[i].is_placeholder())
        continue;
      effects.push_back(fmt::format("{} {}", to_string(node.op), node.inputs[i].id()));
    }
  }
  return effects;
}

void verify(const Program& program, const Program& original) {
  std::unordered_set<uint64_t> defined;
  const auto define = [&](const Tensors& values) {
    for (const Tensor& value : values)
      require(defined.insert(value.id()).second, "a value is defined twice");
  };
  const auto use = [&](const Tensors& values) {
    for (const Tensor& value : values) {
      require(!value.is_placeholder() || defined.contains(value.id()),
              "a value is used before it is defined");
    }
  };
  define(program.inputs);
  for (const Node& node : program.graph.nodes) {
    use(node.inputs);
    require(described(infer_outputs(node.op, node.inputs)) == described(node.outputs),
            "a node's outputs are not those of its op");
    define(node.outputs);
  }
  use(program.outputs);
  require(described(program.inputs) == described(original.inputs) &&
              described(program.outputs) == described(original.outputs),
          "the signature has changed");
  require(effects_of(program) == effects_of(original), "the changes to state are not the same");
}

}  // namespace

std::vector<std::string> pass_names() {
  std::vector<std::string> names;
  for (const auto& passes : {passes_before_engines(), passes_after_engines()}) {
    for (const Pass& pass : passes) names.push_back(pass.name);
  }
  names.emplace_back(kMemoryPlan);
  return names;
}

std::vector<Pass> make_pipeline(const std::vector<std::string>& disabled, const Engines& engines) {
  std::vector<std::string> known = pass_names();
  known.emplace_back("fusion");
  for (const std::string& name : disabled) index_of_name(name, known);

  std::vector<Pass> passes = passes_before_engines();
  for (const auto& engine : engines) {
    passes.push_back({"engine_" + engine->name(),
                      [engine](const Program& program) { return apply_engine(program, *engine); }});
  }
  std::ranges::copy(passes_after_engines(), std::back_inserter(passes));
  std::erase_if(passes, [&](const Pass& pass) {
    return std::ranges::any_of(disabled, [&](const std::string& name) {
      return name == pass.name || (name == "fusion" && pass.name.starts_with("fuse_"));
    });
  });
  return passes;
}

Program run_passes(Program original, const std::vector<Pass>& passes,
                   const std::function<void(const std::string& pass, const Program&)>& observe) {
  for (const Pass& pass : passes) {
    Program program = pass.run(original);
    observe(pass.name, program);
    try {
      verify(program, original);
    } catch (const InputError& error) {
      throw RuntimeError("the pass {} broke the graph: {}", pass.name, error.what());
    }
    original = std::move(program);
  }
  return original;
}

}  // namespace lockstep::compile
