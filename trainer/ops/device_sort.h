#pragma once

#include <cstdint>

#include "trainer/tensor/stream.h"

// CUB's algorithms, behind plain functions because its headers are slow to compile.

namespace lockstep::gpu {

/// Stable.
void sort_pairs(Stream& stream, int32_t count, const uint32_t* keys, const int32_t* values,
                uint32_t* sorted_keys, int32_t* sorted_values);

/// sums[i] is the sum of the values before values[i].
void exclusive_sum(Stream& stream, int32_t count, const int32_t* values, int32_t* sums);

}  // namespace lockstep::gpu
