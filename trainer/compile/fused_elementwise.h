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

/// A group of elementwise nodes as straight-line code for one element. The first registers hold
/// the inputs, and each instruction fills the next.
struct FusedElementwise {
  /// What the interpreter has room for.
  static constexpr int kMostRegisters = 32;

  explicit FusedElementwise(const Program& group);

  int registers() const { return inputs + static_cast<int>(instructions.size()); }

  /// Interprets it, in F32. It must need no more than kMostRegisters.
  void cpu(const KernelArgs& k) const;

  /// Of all its values.
  DType dtype;
  int inputs;
  std::vector<Instruction> instructions;
  /// The register of each output.
  std::vector<int> outputs;
};

}  // namespace lockstep::compile
