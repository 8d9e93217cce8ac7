#pragma once

#include <memory>
#include <string>
#include "trainer/compile/program.h"

namespace lockstep::compile {

/// What an engine has built for one group. Throws an Error if it fails.
using GroupKernel = std::function<void(const KernelArgs&)>;

/// Runs groups of ops in its own way. It sees forward and backward as plain ops, after autodiff, so
/// it needs no gradients.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual std::string name() const = 0;
  virtual Device device() const = 0;
  virtual bool takes(const Node& node, const Dataflow& flow) const = 0;

  /// The kernel gets the group's inputs and outputs, in order, with any row counts. If it needs
  /// memory for a value inside the group, add that value to the outputs.
  ///
  /// Throws an Error if it cannot build the group, which the ordinary kernels then run.
  virtual GroupKernel build(Program& group) = 0;
};

using Engines = std::vector<std::shared_ptr<Engine>>;

/// The pass that replaces each group of the engine's nodes with an op named engine:<name>.
Program apply_engine(const Program& program, Engine& engine);

/// For kernels: the numbers of a group's values. Its inputs come first, then its outputs.
size_t slot_of(const Program& group, const Tensor& value);
inline const Tensor& slot(const KernelArgs& k, size_t number) {
  return number < k.in.size() ? k.in[number] : k.out[number - k.in.size()];
}
/// Makes `value` an output of the group, unless it is one already.
void keep_in_memory(Program& group, const Tensor& value);

/// Groups the connected nodes that `takes` accepts, and replaces each group with one op of this
/// name, which runs the kernel that `build` gives. If that is null, the group's nodes stay.
///
/// No group makes a cycle, spans forward and backward, or holds a node that changes state.
/// Such nodes keep their order, among themselves and against the readers of that state.
Program replace_groups(const Program& program, const std::string& op_name,
                       const std::function<bool(const Node&)>& takes,
                       const std::function<GroupKernel(Program& group)>& build);

/// Such as "matmul+add_bias".
std::string list_ops(const Program& program);

}  // namespace lockstep::compile
