#include "trainer/ops/rnn/recurrence.h"
#include "trainer/graph/apply.h"
#include "trainer/kernels/packed_matrix.h"
#include "trainer/kernels/parallel.h"
#include "trainer/ops/linear.h"
#include "trainer/ops/rnn/cells.h"
#include "trainer/ops/shape.h"

namespace lockstep {

Specs Recurrence::infer(const Specs& in) const {
  const bool carries_state = in.size() > 3;
  require_inputs(in, std::vector(carries_state ? 4 : 3, DType::kF32));
  require(!in[0].levels.empty(), "needs sequences, and its input has no offsets");
  const int64_t units = in[1].width();
  const int64_t gates = gate_count(cell) * units;
  require(in[0].row_shape == Shape{gates} && in[1] == Spec::dense({gates, units}, in[0].device) &&
              in[2] == Spec::dense({gates}, in[0].device),
          "the inputs, the weight and the bias must have one value for each gate of each unit");
  Specs out = {in[0].with_rows_of({units}), in[0].with_rows_of({activation_count(cell) * units}),
               in[0].with_rows_of({units})};
  if (!carries_state) return out;
  require(in[3].rows == in[0].levels.back().sequences() &&
              in[3].row_shape == Shape{state_count(cell) * units},
          "needs one initial state for each sequence");
  out.push_back(in[3]);
  return out;
}

Gradients Recurrence::vjp(const Backward& b) const {
  Tensors inputs = {b.grad[0], b.in[1], b.out[1], b.out[2]};
  if (b.in.size() > 3) {
    require(!b.needs[3] && !b.grad[3].defined(), "recurrence: carried states have no gradient");
    inputs.push_back(b.in[3]);
  }
  const Tensors grads = apply(RecurrenceGrad{cell, reverse}, inputs);
  return {grads[0], b.needs[1] ? matmul(grads[1], b.out[2], {.transpose_a = true}) : Tensor(),
          b.needs[2] ? sum_rows(grads[1]) : Tensor()};
}

Specs RecurrenceGrad::infer(const Specs& in) const {
  require(in.size() >= 4, "needs at least four inputs");
  const int64_t gates = gate_count(cell) * in[1].width();
  const Spec projected = in[2].with_rows_of({gates});
  Specs forward_inputs = {projected, in[1], Spec::dense({gates}, in[1].device)};
  forward_inputs.insert(forward_inputs.end(), in.begin() + 4, in.end());
  const Specs forward = Recurrence{cell}.infer(forward_inputs);
  require(in[0].is_like(forward[0]) && in[2].is_like(forward[1]) && in[3].is_like(forward[2]),
          "the inputs are not those of one forward pass");
  return {projected, projected};
}

Tensor recurrent(const Tensor& x, const RecurrentWeights& weights, Recurrence form) {
  return apply(
      form, {linear(x, weights.weight_ih, weights.bias_ih), weights.weight_hh, weights.bias_hh})[0];
}

Tensors recurrent_from(const Tensor& initial, const Tensor& x, const RecurrentWeights& weights,
                       Recurrence form) {
  return apply(form, {linear(x, weights.weight_ih, weights.bias_ih), weights.weight_hh,
                      weights.bias_hh, initial});
}

// A time step is one parallel loop over blocks of units and places. Each block's product goes
// straight into its cells, and a thread keeps meeting the same weights in its own cache.

namespace {

struct CellBlock {
  int64_t panel;
  int64_t first_place;
  int64_t places;
};

/// For each block of a step, calls `multiply(block)` and then the cell.
template <class CellStep, class Multiply>
void run_step(const CellStep& cell, const Multiply& multiply) {
  constexpr int64_t kUnits = cpu::PackedMatrix::kPanelWidth;
  constexpr int64_t kMostPlaces = 36;
  const int64_t down = (cell.step.count + kMostPlaces - 1) / kMostPlaces;
  const int64_t across = (cell.units + kUnits - 1) / kUnits;
  const int64_t cost = cell.step.count / down * kUnits * cell.units;
  cpu::for_each(across * down, cost, [cell, down, &multiply](int64_t index) {
    const int64_t panel = index / down;
    const int64_t begin = cell.step.count * (index % down) / down;
    const int64_t end = cell.step.count * (index % down + 1) / down;
    multiply(CellBlock{panel, begin, end - begin});
    for (int64_t place = begin; place < end; ++place) {
      cell(place, panel * kUnits, std::min(cell.units, (panel + 1) * kUnits));
    }
  });
}

}  // namespace

void Recurrence::cpu(const KernelArgs& k) const {
  const TimeSteps time(k.stream, k.in[0], reverse);
  CellForward forward = begin_forward(*this, k, time.rows(), time.sequences());
  const int64_t units = forward.units;
  std::vector<cpu::PackedMatrix> gates;
  for (int64_t gate = 0; gate < gate_count(cell); ++gate) {
    const MatrixView weight{k.in[1].data<float>() + gate * units * units, units, true};
    gates.emplace_back(k.stream, weight, units, units);
  }
  for (const TimeSteps::Step& step : time.steps()) {
    forward.step = step;
    for (int64_t place = 0; place < step.count && step.first_before < 0; ++place) {
      CellStart{forward}(place, 0, units);
    }
    const bool is_from_zeros = step.first_before < 0 && forward.initial == nullptr;
    if (is_from_zeros)
      zero_bytes(Device::kCpu, forward.activations, step.count * k.out[1].width() * sizeof(float));
    run_step(forward, [&](const CellBlock& block) {
      if (is_from_zeros) return;
      const int64_t visit = step.first + block.first_place;
      for (int64_t first = 0; const cpu::PackedMatrix& gate : gates) {
        gate.multiply(block.panel,
                      {block.places, forward.previous_hidden + visit * units, units,
                       forward.activations_at(visit) + first, activation_count(cell) * units});
        first += units;
      }
    });
  }
}

void RecurrenceGrad::cpu(const KernelArgs& k) const {
  const TimeSteps time(k.stream, k.in[2], reverse);
  CellBackward backward = begin_backward(*this, k, time.rows(), time.sequences());
  const int64_t units = backward.units;
  const int64_t gates = k.out[1].width();
  const cpu::PackedMatrix weight(k.stream, {k.in[1].data<float>(), units}, gates, units);
  for (size_t i = time.steps().size(); i-- > 0;) {
    const TimeSteps::Step& step = backward.step = time.steps()[i];
    run_step(backward, [&](const CellBlock& block) {
      const int64_t going_on = std::min(block.places, step.count_after - block.first_place);
      if (going_on <= 0) return;
      const int64_t later_visit = step.first + step.count + block.first_place;
      weight.multiply(block.panel, {going_on, backward.recurrent_grad + later_visit * gates, gates,
                                    backward.hidden_carry + block.first_place * units, units,
                                    /*accumulate=*/true});
    });
  }
}

}  // namespace lockstep
