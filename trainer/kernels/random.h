#pragma once

#include "trainer/tensor/tensor.h"

namespace lockstep {

/// Floats drawn evenly from +-`range`. They depend on `key` and their index alone, and are drawn on
/// the host, so every rank and device starts from the same weights.
Tensor uniform_random(const Shape& shape, Device device, float range, uint64_t key);

/// While one lives, `uniform_random` on this thread leaves its results uninitialised. Pages that
/// are never written take no memory, so a model can be sized up without the cost of holding it.
class UndrawnWeights {
 public:
  UndrawnWeights();
  UndrawnWeights(const UndrawnWeights&) = delete;
  UndrawnWeights& operator=(const UndrawnWeights&) = delete;
  ~UndrawnWeights();
};

}  // namespace lockstep
