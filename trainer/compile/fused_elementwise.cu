#include "trainer/compile/fused_elementwise.h"
#include "trainer/kernels/launch.cuh"

namespace lockstep::compile {
namespace {

/// A formula and its tensors, small enough to be a kernel's argument.
struct BoundProgram {
  int inputs = 0;
  int registers = 0;
  int64_t width = 0;
  /// Both by register. A tensor is null for a register that is in none.
  Instruction instructions[FusedElementwise::kMostRegisters];
  float* tensors[FusedElementwise::kMostRegisters] = {};

  __device__ void operator()(int64_t row, int64_t column) const {
    const int64_t i = row * width + column;
    float values[FusedElementwise::kMostRegisters];
    for (int r = 0; r < inputs; ++r) values[r] = tensors[r][i];
    for (int r = inputs; r < registers; ++r) {
      const Instruction& step = instructions[r];
      values[r] = evaluate(step.code, step.activation, values[step.a], values[step.b]);
      if (tensors[r] != nullptr) tensors[r][i] = values[r];
    }
  }
};

}  // namespace

void FusedElementwise::cuda(const KernelArgs& k) const {
  BoundProgram bound{inputs, registers(), k.out[0].width()};
  for (int r = inputs; r < registers(); ++r) bound.instructions[r] = instructions[r - inputs];
  for (int i = 0; i < inputs; ++i) bound.tensors[i] = k.in[i].data<float>();
  for (size_t i = 0; i < outputs.size(); ++i) bound.tensors[outputs[i]] = k.out[i].data<float>();
  gpu::for_each(k.stream, gpu::rows_of(k.out[0]), bound.width, bound);
}

}  // namespace lockstep::compile
