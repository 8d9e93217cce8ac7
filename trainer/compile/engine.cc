#include "trainer/compile/engine.h"

#include <algorithm>

#include "base/log.h"
#include "trainer/compile/partition.h"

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

}  // namespace lockstep::compile
