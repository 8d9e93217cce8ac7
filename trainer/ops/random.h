#pragma once

#include "trainer/tensor/tensor.h"

namespace lockstep {

/// Floats drawn evenly from +-`range`. They depend on `key` and their index alone, and are drawn on
/// the host, so every rank and device starts from the same weights.
Tensor uniform_random(const Shape& shape, Device device, float range, uint64_t key);

}  // namespace lockstep
