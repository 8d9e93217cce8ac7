#pragma once

#include "trainer/kernels/gemm.h"
#include "trainer/kernels/math.h"
#include "trainer/ops/rnn/recurrence.h"
#include "trainer/ops/rnn/time_steps.h"

// The arithmetic of one time step, for both devices. A call covers a range of one sequence's units.
//
// The tensors, of type T, are by row. A row's activations are, for an LSTM, its four gates and the
// cell state that it began with; for a GRU, its three gates and the hidden state's share of the new
// gate. What passes from step to step is F32 scratch memory, by place.

namespace lockstep {

LOCKSTEP_HOST_DEVICE constexpr int64_t activation_count(Cell cell) { return gate_count(cell) + 1; }

template <class T>
struct CellBuffers {
  Cell cell;
  int64_t units;
  /// The capacity of the sequences.
  int64_t places;
  const int32_t* rows;
  const int32_t* sequences;
  T* activations;
  T* previous_hidden;
  TimeSteps::Step step;

  LOCKSTEP_HOST_DEVICE int64_t gates() const { return gate_count(cell) * units; }
  LOCKSTEP_HOST_DEVICE int64_t row_of(int64_t place) const { return rows[step.first + place]; }
  LOCKSTEP_HOST_DEVICE T* activations_at(int64_t row) const {
    return activations + row * activation_count(cell) * units;
  }
};

template <class T>
struct CellForward : CellBuffers<T> {
  const T* projected;
  const float* bias;
  T* hidden;
  /// Both are null if all sequences start from zeros.
  const float* initial;
  float* final_states;
  /// The caller sets these to `hidden_before` times weight_hh, before each step that needs it.
  float* products;
  /// Two sets that take turns, since a step reads all units while it writes some.
  float* hidden_states;
  float* cell_states;

  LOCKSTEP_HOST_DEVICE float* hidden_at(int64_t time) const {
    return hidden_states + time % 2 * this->places * this->units;
  }
  LOCKSTEP_HOST_DEVICE const float* hidden_before() const { return hidden_at(this->step.time); }
  LOCKSTEP_HOST_DEVICE bool needs_products() const {
    return this->step.time > 0 || initial != nullptr;
  }
  LOCKSTEP_HOST_DEVICE int64_t state_offset(int64_t place) const {
    return this->sequences[place] * state_count(this->cell) * this->units;
  }

  /// Before the first step.
  LOCKSTEP_HOST_DEVICE void start(int64_t place, int64_t from, int64_t to) const {
    const int64_t n = this->units;
    const float* state = initial != nullptr ? initial + state_offset(place) : nullptr;
    for (int64_t j = from; j < to; ++j) {
      hidden_states[place * n + j] = state != nullptr ? state[j] : 0;
      cell_states[place * n + j] = state != nullptr && this->cell == Cell::kLstm ? state[n + j] : 0;
    }
    for (int64_t first = place * this->gates(); first < (place + 1) * this->gates(); first += n) {
      for (int64_t j = from; j < to; ++j) products[first + j] = 0;
    }
  }

  LOCKSTEP_HOST_DEVICE void operator()(int64_t place, int64_t from, int64_t to) const {
    const int64_t n = this->units;
    const int64_t row = this->row_of(place);
    const T* x = projected + row * this->gates();
    const float* p = products + place * this->gates();
    const float* b = bias;
    const float* h_before = hidden_before() + place * n;
    float* h = hidden_at(this->step.time + 1) + place * n;
    float* c = cell_states + place * n;
    T* a = this->activations_at(row);
    if (this->cell == Cell::kLstm) {
      LOCKSTEP_INDEPENDENT_ITERATIONS
      for (int64_t j = from; j < to; ++j) {
        const auto sum = [=](int64_t gate) {
          return x[gate * n + j] + (p[gate * n + j] + b[gate * n + j]);
        };
        const float input = math::sigmoid(sum(0));
        const float forget = math::sigmoid(sum(1));
        const float candidate = math::tanh(sum(2));
        const float output = math::sigmoid(sum(3));
        a[j] = input;
        a[n + j] = forget;
        a[2 * n + j] = candidate;
        a[3 * n + j] = output;
        a[4 * n + j] = c[j];
        c[j] = forget * c[j] + input * candidate;
        h[j] = output * math::tanh(c[j]);
      }
    } else {
      LOCKSTEP_INDEPENDENT_ITERATIONS
      for (int64_t j = from; j < to; ++j) {
        const float reset = math::sigmoid(x[j] + (p[j] + b[j]));
        const float update = math::sigmoid(x[n + j] + (p[n + j] + b[n + j]));
        const float share = p[2 * n + j] + b[2 * n + j];
        const float candidate = math::tanh(x[2 * n + j] + reset * share);
        a[j] = reset;
        a[n + j] = update;
        a[2 * n + j] = candidate;
        a[3 * n + j] = share;
        h[j] = candidate + update * (h_before[j] - candidate);
      }
    }
    T* stored_before = this->previous_hidden + row * n;
    T* stored = hidden + row * n;
    LOCKSTEP_INDEPENDENT_ITERATIONS
    for (int64_t j = from; j < to; ++j) {
      stored_before[j] = h_before[j];
      stored[j] = h[j];
    }
    if (place < this->step.count_after || final_states == nullptr) return;
    float* state = final_states + state_offset(place);
    for (int64_t j = from; j < to; ++j) state[j] = h[j];
    for (int64_t j = from; j < to && this->cell == Cell::kLstm; ++j) state[n + j] = c[j];
  }
};

/// A cell's `start`, in the form of a step.
template <class T>
struct CellStart : CellForward<T> {
  LOCKSTEP_HOST_DEVICE void operator()(int64_t place, int64_t from, int64_t to) const {
    this->start(place, from, to);
  }
};

template <class T>
struct CellBackward : CellBuffers<T> {
  const T* hidden_grad;
  T* projected_grad;
  /// Null for an LSTM.
  T* recurrent_grad;
  /// What later steps add to the gradients of the hidden state and the cell state. A step leaves
  /// what bypasses weight_hh, and the caller adds `products_grad` of that step times weight_hh.
  float* hidden_carry;
  float* cell_carry;
  /// Two sets that take turns.
  float* products_grads;

  LOCKSTEP_HOST_DEVICE float* products_grad(int64_t time) const {
    return products_grads + time % 2 * this->places * this->gates();
  }

  LOCKSTEP_HOST_DEVICE void operator()(int64_t place, int64_t from, int64_t to) const {
    const int64_t n = this->units;
    const int64_t row = this->row_of(place);
    const T* a = this->activations_at(row);
    const T* from_above = hidden_grad + row * n;
    float* dh_later = hidden_carry + place * n;
    T* dx = projected_grad + row * this->gates();
    float* dp = products_grad(this->step.time) + place * this->gates();
    if (this->cell == Cell::kLstm) {
      float* dc_later = cell_carry + place * n;
      LOCKSTEP_INDEPENDENT_ITERATIONS
      for (int64_t j = from; j < to; ++j) {
        const float input = a[j];
        const float forget = a[n + j];
        const float candidate = a[2 * n + j];
        const float output = a[3 * n + j];
        const float c_before = a[4 * n + j];
        const float squashed = math::tanh(forget * c_before + input * candidate);
        const float dh = from_above[j] + dh_later[j];
        const float dc = dc_later[j] + dh * output * (1 - squashed * squashed);
        dx[j] = dp[j] = dc * candidate * (input * (1 - input));
        dx[n + j] = dp[n + j] = dc * c_before * (forget * (1 - forget));
        dx[2 * n + j] = dp[2 * n + j] = dc * input * (1 - candidate * candidate);
        dx[3 * n + j] = dp[3 * n + j] = dh * squashed * (output * (1 - output));
        dc_later[j] = dc * forget;
        dh_later[j] = 0;
      }
      return;
    }
    const T* h_before = this->previous_hidden + row * n;
    T* dr = recurrent_grad + row * this->gates();
    LOCKSTEP_INDEPENDENT_ITERATIONS
    for (int64_t j = from; j < to; ++j) {
      const float reset = a[j];
      const float update = a[n + j];
      const float candidate = a[2 * n + j];
      const float dh = from_above[j] + dh_later[j];
      const float d_candidate = dh * (1 - update) * (1 - candidate * candidate);
      dp[j] = d_candidate * a[3 * n + j] * (reset * (1 - reset));
      dp[n + j] = dh * (h_before[j] - candidate) * (update * (1 - update));
      dp[2 * n + j] = d_candidate * reset;
      dx[j] = dp[j];
      dx[n + j] = dp[n + j];
      dx[2 * n + j] = d_candidate;
      dr[j] = dp[j];
      dr[n + j] = dp[n + j];
      dr[2 * n + j] = dp[2 * n + j];
      dh_later[j] = dh * update;
    }
  }
};

template <class T>
T* data_if_present(const Tensors& tensors, size_t position) {
  return position < tensors.size() ? tensors[position].data<T>() : nullptr;
}

/// Also sets the final states to the initial ones, in which an empty sequence ends.
template <class T>
CellForward<T> begin_forward(const Recurrence& op, const KernelArgs& k, const int32_t* rows,
                             const int32_t* sequences) {
  const int64_t units = k.out[0].width();
  const int64_t places = k.in[0].spec().levels.back().sequences().capacity();
  const CellForward<T> cell{
      {op.cell, units, places, rows, sequences, k.out[1].data<T>(), k.out[2].data<T>()},
      k.in[0].data<T>(),
      k.in[2].data<float>(),
      k.out[0].data<T>(),
      data_if_present<float>(k.in, 3),
      data_if_present<float>(k.out, 3),
      k.stream.scratch<float>(places * k.in[0].width()),
      k.stream.scratch<float>(2 * places * units),
      k.stream.scratch<float>(places * units)};
  if (cell.initial != nullptr)
    copy_bytes(k.stream.device(), cell.final_states, cell.initial, k.in[3].spec().capacity_bytes());
  return cell;
}

template <class T>
CellBackward<T> begin_backward(const RecurrenceGrad& op, const KernelArgs& k, const int32_t* rows,
                               const int32_t* sequences) {
  const int64_t units = k.in[0].width();
  const int64_t places = k.in[2].spec().levels.back().sequences().capacity();
  auto* carries = k.stream.scratch<float>(2 * places * units);
  zero_bytes(k.stream.device(), carries, 2 * places * units * sizeof(float));
  return {{op.cell, units, places, rows, sequences, k.in[2].data<T>(), k.in[3].data<T>()},
          k.in[0].data<T>(),
          k.out[0].data<T>(),
          data_if_present<T>(k.out, 1),
          carries,
          carries + places * units,
          k.stream.scratch<float>(2 * places * k.out[0].width())};
}

// The plain loops over time, for any device. A Backend has `gemm(Gemm)`, and
// `for_each_unit(cell)`, which calls the cell for all places and units of its step.
//
// Both loops name the type Gemm, or the nvcc of CUDA 12.0 would garble its initializers.

template <class T, class Backend>
void run_recurrence(const Recurrence& op, const KernelArgs& k, const Backend& backend) {
  const TimeSteps time(k.stream, k.in[0], op.reverse);
  CellForward<T> cell = begin_forward<T>(op, k, time.rows(), time.sequences());
  for (const TimeSteps::Step& step : time.steps()) {
    cell.step = step;
    if (step.time == 0) backend.for_each_unit(CellStart<T>{cell});
    if (cell.needs_products()) {
      backend.gemm(Gemm{.m = step.count,
                        .n = cell.gates(),
                        .k = cell.units,
                        .a = {cell.hidden_before(), cell.units},
                        .b = {k.in[1].data<float>(), cell.units, /*transposed=*/true},
                        .c = cell.products,
                        .c_stride = cell.gates()});
    }
    backend.for_each_unit(cell);
  }
}

template <class T, class Backend>
void run_recurrence_grad(const RecurrenceGrad& op, const KernelArgs& k, const Backend& backend) {
  const TimeSteps time(k.stream, k.in[2], op.reverse);
  CellBackward<T> cell = begin_backward<T>(op, k, time.rows(), time.sequences());
  for (size_t i = time.steps().size(); i-- > 0;) {
    cell.step = time.steps()[i];
    backend.for_each_unit(cell);
    if (i == 0) break;
    backend.gemm(Gemm{.m = cell.step.count,
                      .n = cell.units,
                      .k = cell.gates(),
                      .a = {cell.products_grad(cell.step.time), cell.gates()},
                      .b = {k.in[1].data<float>(), cell.units},
                      .c = cell.hidden_carry,
                      .c_stride = cell.units,
                      .accumulate = true});
  }
}

}  // namespace lockstep
