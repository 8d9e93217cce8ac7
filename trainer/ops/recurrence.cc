#include "trainer/ops/recurrence.h"

#include "trainer/graph/apply.h"
#include "trainer/ops/matmul.h"
#include "trainer/ops/recurrent_loop.h"
#include "trainer/ops/rows.h"
#include "trainer/tensor/parallel.h"

namespace lockstep {
namespace {

struct OnCpu {
  void gemm(const Gemm& product) const { cpu::gemm(product); }

  template <class CellStep>
  void for_each_unit(const CellStep& cell) const {
    cpu::for_each(cell.step.count, 32 * cell.units,
                  [cell](int64_t place) { cell(place, 0, cell.units); });
  }
};

}  // namespace

Specs Recurrence::infer(const Specs& in) const {
  require_inputs(in, {DType::kF32, DType::kF32, DType::kF32});
  require(!in[0].lod.empty(), "needs sequences, and its input has no offsets");
  const int64_t units = in[1].width();
  const int64_t gates = gate_count(cell) * units;
  require(in[0].row_shape == Shape{gates} && in[1] == Spec::dense({gates, units}, in[0].device) &&
              in[2] == Spec::dense({gates}, in[0].device),
          "the inputs, the weight and the bias must have one value for each gate of each unit");
  return {in[0].with_rows_of({units}), in[0].with_rows_of({activation_count(cell) * units}),
          in[0].with_rows_of({units})};
}

Gradients Recurrence::vjp(const Backward& b) const {
  const Tensors grads =
      apply(RecurrenceGrad{cell, reverse}, {b.grad[0], b.in[1], b.out[1], b.out[2]});
  return {grads[0], b.needs[1] ? matmul(grads[1], b.out[2], {.transpose_a = true}) : Tensor(),
          b.needs[2] ? sum_rows(grads[1]) : Tensor()};
}

void Recurrence::cpu(const KernelArgs& k) const { run_recurrence(*this, k, OnCpu()); }

Specs RecurrenceGrad::infer(const Specs& in) const {
  require(in.size() == 4, "needs four inputs");
  const int64_t gates = gate_count(cell) * in[1].width();
  const Spec projected = in[2].with_rows_of({gates});
  const Specs forward =
      Recurrence{cell}.infer({projected, in[1], Spec::dense({gates}, in[1].device)});
  require(in[0].is_like(forward[0]) && in[2].is_like(forward[1]) && in[3].is_like(forward[2]),
          "the inputs are not those of one forward pass");
  return {projected, projected};
}

void RecurrenceGrad::cpu(const KernelArgs& k) const { run_recurrence_grad(*this, k, OnCpu()); }

Tensor recurrent(const Tensor& x, const RecurrentWeights& weights, Recurrence form) {
  return apply(
      form, {linear(x, weights.weight_ih, weights.bias_ih), weights.weight_hh, weights.bias_hh})[0];
}

}  // namespace lockstep
