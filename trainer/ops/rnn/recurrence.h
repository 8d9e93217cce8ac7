#pragma once

#include <array>

#include "trainer/graph/op.h"
#include "trainer/kernels/gemm.h"

namespace lockstep {

/// Gates are in PyTorch's order: input, forget, cell, output for kLstm; reset, update, new for
/// kGru.
enum class Cell { kLstm, kGru };

constexpr std::array<std::string_view, 2> names_of(Cell /*unused*/) { return {"LSTM", "GRU"}; }
constexpr int64_t gate_count(Cell cell) { return cell == Cell::kLstm ? 4 : 3; }

/// A sequence's state is its hidden state, and for an LSTM the cell state beside it.
LOCKSTEP_HOST_DEVICE constexpr int64_t state_count(Cell cell) {
  return cell == Cell::kLstm ? 2 : 1;
}

/// (projected inputs, weight_hh, bias_hh[, initial states])
///   -> (hidden states, activations, previous hidden states[, final states])
///
/// One direction of one recurrent layer, over the innermost sequences. The inputs come already
/// multiplied by weight_ih, with bias_ih added. Each time step covers only the sequences that are
/// still going, so nothing is padded. They may be BF16, and the first three outputs then are too.
/// The states that pass from step to step are always F32.
///
/// Sequences start from zeros, or from their row of the initial states. No gradient passes through
/// the initial or the final states.
struct Recurrence {
  Cell cell = Cell::kLstm;
  bool reverse = false;
  /// Of the products within a time step on a GPU. On a CPU those are F32.
  Precision precision = Precision::kF32;

  static constexpr OpInfo info{.name = "recurrence",
                               .intermediates = {1, 2},
                               .saved_inputs = {1},
                               .chooses_by_sequences = true,
                               .capturable = false,
                               .bf16_inputs = {0}};
  static constexpr auto attributes = std::tuple{
      AttributeField{"cell", &Recurrence::cell}, AttributeField{"reverse", &Recurrence::reverse},
      AttributeField{"precision", &Recurrence::precision}};

  Specs infer(const Specs& in) const;
  Gradients vjp(const Backward& b) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
  bool cuda_is_capturable(const Specs& in) const;
};

/// (hidden states' gradient, weight_hh, activations, previous hidden states)
///   -> (the projected inputs' gradient[, the projected hidden states' gradient])
///
/// For an LSTM the two are one.
struct RecurrenceGrad {
  Cell cell = Cell::kLstm;
  bool reverse = false;
  Precision precision = Precision::kF32;

  static constexpr OpInfo info{.name = "recurrence_grad",
                               .chooses_by_sequences = true,
                               .capturable = false,
                               .bf16_inputs = {0, 2, 3}};
  static constexpr auto attributes =
      std::tuple{AttributeField{"cell", &RecurrenceGrad::cell},
                 AttributeField{"reverse", &RecurrenceGrad::reverse},
                 AttributeField{"precision", &RecurrenceGrad::precision}};

  Specs infer(const Specs& in) const;
  void cpu(const KernelArgs& k) const;
  void cuda(const KernelArgs& k) const;
  bool cuda_is_capturable(const Specs& in) const;
};

/// Laid out as in PyTorch: [gates * units, inputs], [gates * units, units], and two of [gates *
/// units].
struct RecurrentWeights {
  Tensor weight_ih;
  Tensor weight_hh;
  Tensor bias_ih;
  Tensor bias_hh;
};

/// The hidden state after each row of `x`. All input projections are one matmul. It takes
/// the context's precision.
Tensor recurrent(const Tensor& x, const RecurrentWeights& weights, Recurrence form = {});

/// Likewise from the states `initial`. Returns the hidden states and the final states.
Tensors recurrent_from(const Tensor& initial, const Tensor& x, const RecurrentWeights& weights,
                       Recurrence form = {});

}  // namespace lockstep
