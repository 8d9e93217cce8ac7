#include "trainer/ops/rnn/recurrence.h"

#include "base/range.h"
#include "trainer/graph/apply.h"
#include "trainer/kernels/packed_matrix.h"
#include "trainer/kernels/parallel.h"
#include "trainer/ops/linear.h"
#include "trainer/ops/rnn/cells.h"
#include "trainer/ops/shape.h"

// On the CPU, a time step is one parallel loop over blocks of units and places. Each block's
// product goes straight into its cells, and a thread keeps meeting the same weights in its own
// cache.

namespace lockstep {
namespace {

constexpr int64_t kBlockUnits = cpu::PackedMatrix::kPanelWidth;
constexpr int64_t kBlockPlaces = 24;

struct CellBlock {
  int64_t panel;
  int64_t first_place;
  int64_t places;

  int64_t first_unit() const { return panel * kBlockUnits; }
};

/// The memory that a block's cells will touch. A step's rows lie far apart, and are fetched while
/// the block's product runs.
class CellMemory {
 public:
  explicit CellMemory(const CellBlock& block) : first_unit_(block.first_unit()) {}

  /// For a row of so many parts, each with a value for each unit.
  template <class T>
  void add(const T* row, int64_t parts, int64_t units) {
    for (int64_t part = 0; part < parts; ++part) runs_[count_++] = row + part * units + first_unit_;
  }
  cpu::PackedMatrix::Upcoming runs() const { return {runs_, count_}; }

 private:
  static constexpr int64_t kMostPartsOfAPlace = 11;

  int64_t first_unit_;
  const void* runs_[kBlockPlaces * kMostPartsOfAPlace];
  size_t count_ = 0;
};

/// For each block of a step, calls `multiply(block)` and then the cell.
template <class CellStep, class Multiply>
void run_step(const CellStep& cell, const Multiply& multiply) {
  const int64_t down = (cell.step.count + kBlockPlaces - 1) / kBlockPlaces;
  const int64_t across = (cell.units + kBlockUnits - 1) / kBlockUnits;
  const int64_t cost = (cell.step.count / down + 2) * kBlockUnits * cell.units;
  cpu::for_each(across * down, cost, [cell, down, &multiply](int64_t index) {
    const Range places = share_of(cell.step.count, index % down, down);
    const CellBlock block{index / down, places.begin, places.size()};
    multiply(block);
    for (int64_t place = places.begin; place < places.end; ++place)
      cell(place, block.first_unit(), std::min(cell.units, block.first_unit() + kBlockUnits));
  });
}

template <class T>
void forward_on_cpu(const Recurrence& op, const KernelArgs& k) {
  const TimeSteps time(k.stream, k.in[0], op.reverse);
  CellForward<T> cell = begin_forward<T>(op, k, time.rows(), time.sequences());
  const int64_t units = cell.units;
  std::vector<cpu::PackedMatrix> weights;
  for (int64_t gate = 0; gate < gate_count(op.cell); ++gate) {
    const MatrixView weight{k.in[1].data<float>() + gate * units * units, units, true};
    weights.emplace_back(k.stream, weight, units, units);
  }
  for (const TimeSteps::Step& step : time.steps()) {
    cell.step = step;
    for (int64_t place = 0; place < step.count && step.time == 0; ++place)
      cell.start(place, 0, units);
    run_step(cell, [&](const CellBlock& block) {
      if (!cell.needs_products()) return;
      const cpu::PackedMatrix::Rows before{cell.hidden_before() + block.first_place * units,
                                           block.places, units};
      float* products = cell.products + block.first_place * cell.gates() + block.first_unit();
      CellMemory memory(block);
      for (int64_t place = block.first_place; place < block.first_place + block.places; ++place) {
        const int64_t row = cell.row_of(place);
        memory.add(cell.projected + row * cell.gates(), gate_count(op.cell), units);
        memory.add(cell.activations_at(row), activation_count(op.cell), units);
        memory.add(cell.previous_hidden + row * units, 1, units);
        memory.add(cell.hidden + row * units, 1, units);
      }
      cpu::PackedMatrix::Upcoming upcoming = memory.runs();
      for (const cpu::PackedMatrix& gate : weights) {
        gate.multiply(before, block.panel, products, cell.gates(), /*accumulate=*/false, upcoming);
        products += units;
      }
    });
  }
}

template <class T>
void backward_on_cpu(const RecurrenceGrad& op, const KernelArgs& k) {
  const TimeSteps time(k.stream, k.in[2], op.reverse);
  CellBackward<T> cell = begin_backward<T>(op, k, time.rows(), time.sequences());
  const int64_t units = cell.units;
  const int64_t gates = cell.gates();
  const cpu::PackedMatrix weight(k.stream, {k.in[1].data<float>(), units}, gates, units);
  for (size_t i = time.steps().size(); i-- > 0;) {
    const TimeSteps::Step& step = cell.step = time.steps()[i];
    run_step(cell, [&](const CellBlock& block) {
      CellMemory memory(block);
      for (int64_t place = block.first_place; place < block.first_place + block.places; ++place) {
        const int64_t row = cell.row_of(place);
        memory.add(cell.activations_at(row), activation_count(op.cell), units);
        memory.add(cell.hidden_grad + row * units, 1, units);
        memory.add(cell.projected_grad + row * gates, gate_count(op.cell), units);
      }
      cpu::PackedMatrix::Upcoming upcoming = memory.runs();
      const int64_t going_on = std::min(block.places, step.count_after - block.first_place);
      if (going_on <= 0) return;
      weight.multiply(
          {cell.products_grad(step.time + 1) + block.first_place * gates, going_on, gates},
          block.panel, cell.hidden_carry + block.first_place * units + block.first_unit(), units,
          /*accumulate=*/true, upcoming);
    });
  }
}

Tensors run_layer(const Tensor& x, const RecurrentWeights& weights, Recurrence form,
                  const Tensors& initial) {
  form.precision = current_context().precision;
  Tensors inputs = {linear(x, weights.weight_ih, weights.bias_ih), weights.weight_hh,
                    weights.bias_hh};
  inputs.insert(inputs.end(), initial.begin(), initial.end());
  return apply(form, inputs);
}

}  // namespace

Specs Recurrence::infer(const Specs& in) const {
  const bool carries_state = in.size() > 3;
  std::vector dtypes(carries_state ? 4 : 3, DType::kF32);
  dtypes[0] = float_type_of(in[0]);
  require_inputs(in, dtypes);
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
  require(b.in.size() == 3 || (!b.needs[3] && !b.grad[3].defined()),
          "recurrence: carried states have no gradient");
  const Tensors grads =
      apply(RecurrenceGrad{cell, reverse, precision}, {b.grad[0], b.in[1], b.out[1], b.out[2]});
  const MatMul over_rows{.transpose_a = true, .precision = precision};
  return {grads[0], b.needs[1] ? matmul(grads.back(), b.out[2], over_rows) : Tensor(),
          b.needs[2] ? sum_rows(grads.back()) : Tensor()};
}

void Recurrence::cpu(const KernelArgs& k) const {
  with_float_type(k.in[0], [&]<class T>() { forward_on_cpu<T>(*this, k); });
}

Specs RecurrenceGrad::infer(const Specs& in) const {
  require(in.size() == 4, "needs four inputs");
  const int64_t gates = gate_count(cell) * in[1].width();
  const Spec projected = in[2].with_rows_of({gates});
  const Specs forward =
      Recurrence{cell}.infer({projected, in[1], Spec::dense({gates}, in[1].device)});
  require(in[0].is_like(forward[0]) && in[2].is_like(forward[1]) && in[3].is_like(forward[2]),
          "the inputs are not those of one forward pass");
  return Specs(cell == Cell::kLstm ? 1 : 2, projected);
}

void RecurrenceGrad::cpu(const KernelArgs& k) const {
  with_float_type(k.in[0], [&]<class T>() { backward_on_cpu<T>(*this, k); });
}

Tensor recurrent(const Tensor& x, const RecurrentWeights& weights, Recurrence form) {
  return run_layer(x, weights, form, {})[0];
}

Tensors recurrent_from(const Tensor& initial, const Tensor& x, const RecurrentWeights& weights,
                       Recurrence form) {
  return run_layer(x, weights, form, {initial});
}

}  // namespace lockstep
