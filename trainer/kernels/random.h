#pragma once

#include "base/row_split.h"
#include "trainer/tensor/tensor.h"

namespace lockstep {

/// Floats drawn evenly from +-`range`. They depend on `key` and their index alone, and are drawn on
/// the host, so every rank and device starts from the same weights.
Tensor uniform_random(const Shape& shape, Device device, float range, uint64_t key);

/// The local rows of such a table, which is never drawn whole.
Tensor uniform_random(const RowSplit& split, int64_t width, Device device, float range,
                      uint64_t key);

/// Likewise, from a bell curve around 0: the sum of eight even draws, which is normal for all
/// practical purposes, ends at 4.9 deviations, and needs no function that hosts round differently.
Tensor normal_random(const Shape& shape, Device device, float deviation, uint64_t key);

/// While one lives, those on this thread leave their results uninitialised. Pages that
/// are never written take no memory, so a model can be sized up without the cost of holding it.
class UndrawnWeights {
 public:
  UndrawnWeights();
  UndrawnWeights(const UndrawnWeights&) = delete;
  UndrawnWeights& operator=(const UndrawnWeights&) = delete;
  ~UndrawnWeights();
};

}  // namespace lockstep
