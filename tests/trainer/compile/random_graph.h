#pragma once

#include <random>

#include "trainer/tensor/tensor.h"

namespace lockstep {

/// A whole training step, drawn from a seed: forward over any ops, backward, clipping and update.
/// Two of one seed compute the same, each on state of its own.
class RandomGraph {
 public:
  RandomGraph(uint32_t seed, Device device);

  /// Inputs of this graph's signature. Some of the sequences are empty.
  Tensors make_inputs(int examples, uint32_t seed) const;
  /// Results and gradients.
  Tensors step(const Tensors& inputs) const;
  /// What `step` changes.
  const Tensors& state() const { return state_; }

 private:
  class Walk;

  uint32_t seed_;
  Device device_;
  /// The parameters, their first moments, their second moments, the first one's average and its
  /// steps, and the dropout state.
  Tensors state_;
};

}  // namespace lockstep
