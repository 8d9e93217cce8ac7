#include "trainer/engines/kernel_source.h"

namespace lockstep::engines {
namespace {

using compile::Instruction;

/// What the shared headers take from the standard library, which NVRTC lacks.
constexpr std::string_view kPrelude = R"(using uint16_t = unsigned short;
using uint32_t = unsigned int;
#define INFINITY __int_as_float(0x7F800000)
)";

constexpr std::string_view kSharedMath =
#include "trainer/engines/shared_math.inc"
    ;

std::string expression_for(const Instruction& instruction) {
  const auto [code, activation, a, b] = instruction;
  const auto kind = static_cast<int>(activation);
  switch (code) {
    case Instruction::Code::kAdd: return fmt::format("r{} + r{}", a, b);
    case Instruction::Code::kMultiply: return fmt::format("r{} * r{}", a, b);
    case Instruction::Code::kActivate:
      return fmt::format("activated(Activation({}), r{})", kind, a);
    case Instruction::Code::kActivateGrad: break;
  }
  return fmt::format("activated_grad(Activation({}), r{}, r{})", kind, a, b);
}

}  // namespace

std::string kernel_source(const compile::FusedElementwise& formula) {
  std::string parameters;
  std::string body;
  int next = 0;
  for (; next < formula.inputs; ++next) {
    parameters += fmt::format(", const T* __restrict__ in{}", next);
    body += fmt::format("    const T r{0} = in{0}[i];\n", next);
  }
  for (const Instruction& instruction : formula.instructions)
    body += fmt::format("    const T r{} = {};\n", next++, expression_for(instruction));
  for (size_t i = 0; i < formula.outputs.size(); ++i) {
    parameters += fmt::format(", T* __restrict__ out{}", i);
    body += fmt::format("    out{}[i] = r{};\n", i, formula.outputs[i]);
  }
  return fmt::format(
      R"({}{}
using namespace lockstep;
using T = {};
extern "C" __global__ void {}(const int* rows, long long capacity, long long width{}) {{
  const long long count = (rows ? *rows : capacity) * width;
  const long long stride = (long long)gridDim.x * blockDim.x;
  for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {{
{}  }}
}}
)",
      kPrelude, kSharedMath, formula.dtype == DType::kBf16 ? "Bf16" : "float", kKernelName,
      parameters, body);
}

}  // namespace lockstep::engines
