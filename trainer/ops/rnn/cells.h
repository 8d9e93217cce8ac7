#pragma once

#include "trainer/kernels/gemm.h"
#include "trainer/kernels/math.h"
#include "trainer/ops/rnn/recurrence.h"
#include "trainer/ops/rnn/time_steps.h"

// The arithmetic of one time step, for both devices. A call covers a range of one sequence's units.
//
// A visit's activations are, for an LSTM, its four gates and its cell state; for a GRU, its three
// gates and the hidden state's share of the new gate. Before the forward call, their first columns
// hold the previous hidden state times weight_hh.

namespace lockstep {

LOCKSTEP_HOST_DEVICE constexpr int64_t activation_count(Cell cell) { return gate_count(cell) + 1; }

struct CellBuffers {
  Cell cell;
  int64_t units;
  const int32_t* rows;
  const int32_t* sequences;
  float* activations;
  float* previous_hidden;
  /// One row of them.
  const float* zeros;
  /// Null if all sequences start from zeros.
  const float* initial;
  TimeSteps::Step step;

  LOCKSTEP_HOST_DEVICE float* activations_at(int64_t visit) const {
    return activations + visit * activation_count(cell) * units;
  }
  LOCKSTEP_HOST_DEVICE int64_t state_offset(int64_t place) const {
    return sequences[place] * state_count(cell) * units;
  }
  LOCKSTEP_HOST_DEVICE const float* previous_cell_state(int64_t place) const {
    if (step.first_before >= 0) return activations_at(step.first_before + place) + 4 * units;
    return initial != nullptr ? initial + state_offset(place) + units : zeros;
  }
};

/// Sets the previous hidden states of the first step.
struct CellStart : CellBuffers {
  LOCKSTEP_HOST_DEVICE void operator()(int64_t place, int64_t from, int64_t to) const {
    const float* h = initial != nullptr ? initial + state_offset(place) : zeros;
    for (int64_t j = from; j < to; ++j) previous_hidden[place * units + j] = h[j];
  }
};

struct CellForward : CellBuffers {
  const float* projected;
  const float* bias;
  float* hidden;
  /// Null if `initial` is.
  float* final_states;

  LOCKSTEP_HOST_DEVICE void operator()(int64_t place, int64_t from, int64_t to) const {
    const int64_t n = units;
    const int64_t visit = step.first + place;
    const float* x = projected + rows[visit] * gate_count(cell) * n;
    const float* b = bias;
    float* a = activations_at(visit);
    float* h = hidden + rows[visit] * n;
    if (cell == Cell::kLstm) {
      const float* c_before = previous_cell_state(place);
      LOCKSTEP_INDEPENDENT_ITERATIONS
      for (int64_t j = from; j < to; ++j) {
        const auto sum = [=](int64_t gate) {
          return x[gate * n + j] + (a[gate * n + j] + b[gate * n + j]);
        };
        const float input = a[j] = math::sigmoid(sum(0));
        const float forget = a[n + j] = math::sigmoid(sum(1));
        const float candidate = a[2 * n + j] = math::tanh(sum(2));
        const float output = a[3 * n + j] = math::sigmoid(sum(3));
        const float c = a[4 * n + j] = forget * c_before[j] + input * candidate;
        h[j] = output * math::tanh(c);
      }
    } else {
      const float* h_before = previous_hidden + visit * n;
      LOCKSTEP_INDEPENDENT_ITERATIONS
      for (int64_t j = from; j < to; ++j) {
        const float reset = a[j] = math::sigmoid(x[j] + (a[j] + b[j]));
        const float update = a[n + j] = math::sigmoid(x[n + j] + (a[n + j] + b[n + j]));
        const float share = a[3 * n + j] = a[2 * n + j] + b[2 * n + j];
        const float candidate = a[2 * n + j] = math::tanh(x[2 * n + j] + reset * share);
        h[j] = candidate + update * (h_before[j] - candidate);
      }
    }
    if (place < step.count_after) {
      float* next = previous_hidden + (visit + step.count) * n;
      for (int64_t j = from; j < to; ++j) next[j] = h[j];
    } else if (final_states != nullptr) {
      float* state = final_states + state_offset(place);
      for (int64_t j = from; j < to; ++j) state[j] = h[j];
      for (int64_t j = from; j < to && cell == Cell::kLstm; ++j) state[n + j] = a[4 * n + j];
    }
  }
};

struct CellBackward : CellBuffers {
  const float* hidden_grad;
  /// By place: what later steps add to the gradients of the hidden state and the cell state.
  float* hidden_carry;
  float* cell_carry;
  float* projected_grad;
  float* recurrent_grad;

  /// Leaves in `hidden_carry` what bypasses weight_hh. The caller adds the rest.
  LOCKSTEP_HOST_DEVICE void operator()(int64_t place, int64_t from, int64_t to) const {
    const int64_t n = units;
    const int64_t visit = step.first + place;
    const float* a = activations_at(visit);
    const float* from_above = hidden_grad + rows[visit] * n;
    float* dh_later = hidden_carry + place * n;
    float* dx = projected_grad + rows[visit] * gate_count(cell) * n;
    float* dr = recurrent_grad + visit * gate_count(cell) * n;
    if (cell == Cell::kLstm) {
      const float* c_before = previous_cell_state(place);
      float* dc_later = cell_carry + place * n;
      LOCKSTEP_INDEPENDENT_ITERATIONS
      for (int64_t j = from; j < to; ++j) {
        const float input = a[j];
        const float forget = a[n + j];
        const float candidate = a[2 * n + j];
        const float output = a[3 * n + j];
        const float squashed = math::tanh(a[4 * n + j]);
        const float dh = from_above[j] + dh_later[j];
        const float dc = dc_later[j] + dh * output * (1 - squashed * squashed);
        dx[j] = dr[j] = dc * candidate * (input * (1 - input));
        dx[n + j] = dr[n + j] = dc * c_before[j] * (forget * (1 - forget));
        dx[2 * n + j] = dr[2 * n + j] = dc * input * (1 - candidate * candidate);
        dx[3 * n + j] = dr[3 * n + j] = dh * squashed * (output * (1 - output));
        dc_later[j] = dc * forget;
        dh_later[j] = 0;
      }
      return;
    }
    const float* h_before = previous_hidden + visit * n;
    LOCKSTEP_INDEPENDENT_ITERATIONS
    for (int64_t j = from; j < to; ++j) {
      const float reset = a[j];
      const float update = a[n + j];
      const float candidate = a[2 * n + j];
      const float dh = from_above[j] + dh_later[j];
      const float d_candidate = dh * (1 - update) * (1 - candidate * candidate);
      dx[j] = dr[j] = d_candidate * a[3 * n + j] * (reset * (1 - reset));
      dx[n + j] = dr[n + j] = dh * (h_before[j] - candidate) * (update * (1 - update));
      dx[2 * n + j] = d_candidate;
      dr[2 * n + j] = d_candidate * reset;
      dh_later[j] = dh * update;
    }
  }
};

// The plain loops over time, for any device. A Backend has `gemm(Gemm)`, and
// `for_each_unit(cell)`, which calls the cell for all places and units of its step.

inline float* zeroed_scratch(Stream& stream, int64_t count) {
  auto* values = stream.scratch<float>(count);
  zero_bytes(stream.device(), values, count * sizeof(float));
  return values;
}

inline float* data_if_present(const Tensors& tensors, size_t position) {
  return position < tensors.size() ? tensors[position].data<float>() : nullptr;
}

/// Also sets the final states to the initial ones, in which an empty sequence ends.
inline CellForward begin_forward(const Recurrence& op, const KernelArgs& k, const int32_t* rows,
                                 const int32_t* sequences) {
  const int64_t units = k.out[0].width();
  const CellForward cell{
      {op.cell, units, rows, sequences, k.out[1].data<float>(), k.out[2].data<float>(),
       zeroed_scratch(k.stream, units), data_if_present(k.in, 3)},
      k.in[0].data<float>(),
      k.in[2].data<float>(),
      k.out[0].data<float>(),
      data_if_present(k.out, 3)};
  if (cell.initial != nullptr)
    copy_bytes(k.stream.device(), cell.final_states, cell.initial, k.in[3].spec().capacity_bytes());
  return cell;
}

inline CellBackward begin_backward(const RecurrenceGrad& op, const KernelArgs& k,
                                   const int32_t* rows, const int32_t* sequences) {
  const int64_t units = k.in[0].width();
  const int64_t carried = k.in[2].spec().levels.back().sequences().capacity() * units;
  return {{op.cell, units, rows, sequences, k.in[2].data<float>(), k.in[3].data<float>(),
           zeroed_scratch(k.stream, units), data_if_present(k.in, 4)},
          k.in[0].data<float>(),
          zeroed_scratch(k.stream, carried),
          zeroed_scratch(k.stream, carried),
          k.out[0].data<float>(),
          k.out[1].data<float>()};
}

// Both loops name the type Gemm, or the nvcc of CUDA 12.0 would garble its initializers.

template <class Backend>
void run_recurrence(const Recurrence& op, const KernelArgs& k, const Backend& backend) {
  const TimeSteps time(k.stream, k.in[0], op.reverse);
  CellForward cell = begin_forward(op, k, time.rows(), time.sequences());
  const int64_t units = cell.units;
  for (const TimeSteps::Step& step : time.steps()) {
    cell.step = step;
    const bool is_first = step.first_before < 0;
    if (is_first) backend.for_each_unit(CellStart{cell});
    backend.gemm(Gemm{.m = step.count,
                      .n = gate_count(op.cell) * units,
                      // A product with zeros only has to clear its result.
                      .k = is_first && cell.initial == nullptr ? 0 : units,
                      .a = {cell.previous_hidden + step.first * units, units},
                      .b = {k.in[1].data<float>(), units, /*transposed=*/true},
                      .c = cell.activations_at(step.first),
                      .c_stride = k.out[1].width()});
    backend.for_each_unit(cell);
  }
}

template <class Backend>
void run_recurrence_grad(const RecurrenceGrad& op, const KernelArgs& k, const Backend& backend) {
  const TimeSteps time(k.stream, k.in[2], op.reverse);
  CellBackward cell = begin_backward(op, k, time.rows(), time.sequences());
  const int64_t units = cell.units;
  const int64_t gates = k.out[1].width();
  for (size_t i = time.steps().size(); i-- > 0;) {
    cell.step = time.steps()[i];
    backend.for_each_unit(cell);
    if (i == 0) break;
    backend.gemm(Gemm{.m = cell.step.count,
                      .n = units,
                      .k = gates,
                      .a = {cell.recurrent_grad + cell.step.first * gates, gates},
                      .b = {k.in[1].data<float>(), units},
                      .c = cell.hidden_carry,
                      .c_stride = units,
                      .accumulate = true});
  }
}

}  // namespace lockstep
