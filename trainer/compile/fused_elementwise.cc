#include "trainer/compile/fused_elementwise.h"

#include "trainer/compile/engine.h"
#include "trainer/compile/passes.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/kernels/parallel.h"
#include "trainer/ops/elementwise.h"

namespace lockstep::compile {
namespace {

using Code = Instruction::Code;

/// Elements in a register. All registers together stay in the first-level cache.
constexpr int64_t kTile = 256;

float evaluate(Code code, Activation activation, float a, float b) {
  switch (code) {
    case Code::kAdd: return a + b;
    case Code::kMultiply: return a * b;
    case Code::kActivate: return activated(activation, a);
    case Code::kActivateGrad: break;
  }
  return activated_grad(activation, a, b);
}

void run_on_tile(const Instruction& instruction, const float* a, const float* b, float* out,
                 int64_t count) {
  const auto loop = [&](Code code, Activation activation) {
    for (int64_t i = 0; i < count; ++i) out[i] = evaluate(code, activation, a[i], b[i]);
  };
  switch (instruction.code) {
    case Code::kAdd: loop(Code::kAdd, {}); break;
    case Code::kMultiply: loop(Code::kMultiply, {}); break;
    case Code::kActivate:
      with_constant(instruction.activation, [&](auto known) { loop(Code::kActivate, known); });
      break;
    case Code::kActivateGrad:
      with_constant(instruction.activation, [&](auto known) { loop(Code::kActivateGrad, known); });
      break;
  }
}

}  // namespace

std::optional<Instruction> instruction_for(const Op& op) {
  if (op.as<Add>() != nullptr) return Instruction{Code::kAdd};
  if (op.as<Multiply>() != nullptr) return Instruction{Code::kMultiply};
  if (const auto* forward = op.as<Activate>()) return Instruction{Code::kActivate, forward->kind};
  if (const auto* backward = op.as<ActivateGrad>())
    return Instruction{Code::kActivateGrad, backward->kind};
  return std::nullopt;
}

FusedElementwise::FusedElementwise(const Program& group)
    : dtype(group.inputs[0].dtype()), inputs(static_cast<int>(group.inputs.size())) {
  std::unordered_map<uint64_t, int> register_of;
  for (int i = 0; i < inputs; ++i) register_of[group.inputs[i].id()] = i;
  for (const Node& node : group.graph.nodes) {
    Instruction instruction = instruction_for(node.op).value_or(Instruction());
    instruction.a = register_of.at(node.inputs.front().id());
    instruction.b = register_of.at(node.inputs.back().id());
    register_of[node.outputs[0].id()] = registers();
    instructions.push_back(instruction);
  }
  for (const Tensor& output : group.outputs) outputs.push_back(register_of.at(output.id()));
}

void FusedElementwise::cpu(const KernelArgs& k) const {
  std::array<float*, kMostRegisters> tensors = {};  // Null for a register that is in no tensor.
  for (int i = 0; i < inputs; ++i) tensors[i] = k.in[i].data<float>();
  for (size_t i = 0; i < outputs.size(); ++i) tensors[outputs[i]] = k.out[i].data<float>();
  const int64_t size = k.out[0].size();
  cpu::for_each((size + kTile - 1) / kTile, kTile * registers(), [&](int64_t tile) {
    alignas(64) float spare[kMostRegisters][kTile];
    const auto at = [&](int r) {
      return tensors[r] != nullptr ? tensors[r] + tile * kTile : &spare[r][0];
    };
    for (int result = inputs; const Instruction& instruction : instructions) {
      run_on_tile(instruction, at(instruction.a), at(instruction.b), at(result++),
                  std::min(kTile, size - tile * kTile));
    }
  });
}

Program fuse_elementwise(const Program& program) {
  const auto is_elementwise = [](const Node& node) {
    const Spec& spec = node.inputs[0].spec();
    return spec.device == Device::kCpu && spec.dtype == DType::kF32 && instruction_for(node.op);
  };
  return replace_groups(program, "fused_elementwise", is_elementwise,
                        [](const Program& group) -> GroupKernel {
                          const FusedElementwise formula(group);
                          if (formula.instructions.size() < 2 ||
                              formula.registers() > FusedElementwise::kMostRegisters)
                            return nullptr;
                          return [formula](const KernelArgs& k) { formula.cpu(k); };
                        });
}

}  // namespace lockstep::compile
