#pragma once

#include <string>
#include <vector>

#include "base/range.h"
#include "trainer/nn/state.h"

namespace lockstep::optim {

/// A dense parameter's gradient has its shape. A sparse one is a table, whose gradient is a list of
/// the rows that a step has used. A sharded one is this rank's rows of such a table.
enum class GradientKind { kDense, kSparse, kSharded };

struct Parameter {
  std::string key;
  Tensor weight;
  GradientKind kind = GradientKind::kDense;
  /// Of a dense parameter: its elements in every flat buffer.
  Range place;
};

/// A model's parameters, listed once for the whole run.
///
/// Dense ones have fixed places in *flat buffers*: one for their weights, one for their gradients,
/// one for each of the optimizer's moments, and perhaps one for their BF16 copies. Each place
/// starts at an aligned address, and the gaps between them hold zeros.
class ParameterList {
 public:
  struct Use {
    /// An index into the parameters.
    size_t parameter;
    GradientKind kind;
  };

  /// `uses` names each of the parameters, of which there is at least one, once, in the order of
  /// their places. The dense weights move: pass `weights` to the `rebind` of their model, so that
  /// it lets go of their first memory.
  ParameterList(const nn::State& parameters, const std::vector<Use>& uses, bool with_bf16_copies);

  /// In the model's order.
  const std::vector<Parameter>& all() const { return all_; }
  Tensors weights() const;
  /// The weights of those that are not dense, likewise.
  const Tensors& tables() const { return tables_; }

  const Tensor& flat_weights() const { return flat_weights_; }
  /// Undefined if there are none.
  const Tensor& flat_copies() const { return flat_copies_; }
  /// A dense parameter's part of a flat buffer.
  static Tensor part_of(const Tensor& flat, const Parameter& parameter);

  /// Gives a frozen weight, which is not in the list, a BF16 copy if the dense ones have theirs.
  void copy_frozen(const nn::KeyedTensor& frozen);
  /// Call when the weights have changed other than by an update, which writes the copies too.
  void refresh_copies() const;

 private:
  std::vector<Parameter> all_;
  Tensors tables_;
  Tensor flat_weights_;
  Tensor flat_copies_;
  Tensors copied_frozen_;
};

}  // namespace lockstep::optim
