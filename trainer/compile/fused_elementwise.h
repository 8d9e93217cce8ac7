#pragma once

#include <optional>
#include <vector>

#include "trainer/compile/program.h"
#include "trainer/ops/elementwise.h"

namespace lockstep::compile {

/// One elementwise op, over numbered registers.
struct Instruction {
  enum class Code { kAdd, kMultiply, kActivate, kActivateGrad };

  Code code = Code::kAdd;
  Activation activation = Activation::kNone;
  int a = 0;
  int b = 0;
};

/// With no operands yet. Empty if the op is not elementwise.
std::optional<Instruction> instruction_for(const Op& op);

LOCKSTEP_HOST_DEVICE inline float evaluate(Instruction::Code code, Activation activation, float a,
                                           float b) {
  switch (code) {
    case Instruction::Code::kAdd: return a + b;
    case Instruction::Code::kMultiply: return a * b;
    case Instruction::Code::kActivate: return activated(activation, a);
    default: return activated_grad(activation, a, b);
  }
}

/// A group of elementwise nodes as straight-line code for one element. The first registers hold
/// the inputs, and each instruction fills the next.
struct FusedElementwise {
  /// What the fused kernels have room for.
  static constexpr int kMostRegisters = 32;

  explicit FusedElementwise(const Program& group);

  int registers() const { return inputs + static_cast<int>(instructions.size()); }

  /// Interpret the formula. They need no more than kMostRegisters.
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;

  int inputs;
  std::vector<Instruction> instructions;
  /// The register of each output.
  std::vector<int> outputs;
};

}  // namespace lockstep::compile
