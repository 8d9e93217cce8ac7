#include "trainer/engines/kernel_source.h"

namespace lockstep::engines {
namespace {

using compile::Instruction;

/// With {0} and {1} for the operands.
std::string_view expression_for(const Instruction& instruction) {
  // In the order of Activation.
  constexpr std::array kForward = {"{0}", "{0} < 0 ? 0.0f : {0}", "tanhf({0})",
                                   "1 / (1 + expf(-{0}))"};
  constexpr std::array kBackward = {"{0}", "{1} <= 0 ? 0.0f : {0}", "{0} * (1 - {1} * {1})",
                                    "{0} * ({1} * (1 - {1}))"};
  const auto activation = static_cast<size_t>(instruction.activation);
  switch (instruction.code) {
    case Instruction::Code::kAdd: return "{0} + {1}";
    case Instruction::Code::kMultiply: return "{0} * {1}";
    case Instruction::Code::kActivate: return kForward.at(activation);
    case Instruction::Code::kActivateGrad: break;
  }
  return kBackward.at(activation);
}

}  // namespace

std::string kernel_source(const compile::FusedElementwise& formula) {
  std::string parameters;
  std::string body;
  int next = 0;
  for (; next < formula.inputs; ++next) {
    parameters += fmt::format(", const float* __restrict__ in{}", next);
    body += fmt::format("    const float r{0} = in{0}[i];\n", next);
  }
  for (const Instruction& instruction : formula.instructions) {
    body += fmt::format(
        "    const float r{} = {};\n", next++,
        fmt::format(fmt::runtime(expression_for(instruction)), fmt::format("r{}", instruction.a),
                    fmt::format("r{}", instruction.b)));
  }
  for (size_t i = 0; i < formula.outputs.size(); ++i) {
    parameters += fmt::format(", float* __restrict__ out{}", i);
    body += fmt::format("    out{}[i] = r{};\n", i, formula.outputs[i]);
  }
  return fmt::format(
      R"(extern "C" __global__ void {}(const int* rows, long long capacity, long long width{}) {{
  const long long count = (rows ? *rows : capacity) * width;
  const long long stride = (long long)gridDim.x * blockDim.x;
  for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {{
{}  }}
}}
)",
      kKernelName, parameters, body);
}

}  // namespace lockstep::engines
