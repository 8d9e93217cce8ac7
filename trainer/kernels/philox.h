#pragma once

// Philox needs no intrinsics, and the nvcc of CUDA 12.0 cannot read those of g++ 12.
#define R123_USE_SSE 0
#include <Random123/philox.h>

#include <cstdint>

#include "trainer/tensor/device.h"

namespace lockstep {

using RandomWords = philox4x32_ctr_t;

/// Four random words, a pure function of the key and the counter.
LOCKSTEP_HOST_DEVICE inline RandomWords philox(uint64_t key, uint32_t a, uint32_t b, uint32_t c,
                                               uint32_t d) {
  const philox4x32_key_t halves = {{static_cast<uint32_t>(key), static_cast<uint32_t>(key >> 32)}};
  const philox4x32_ctr_t counter = {{a, b, c, d}};
  return philox4x32(counter, halves);
}

namespace cpu {

/// Counters that `philox_run` takes at once.
inline constexpr int64_t kPhiloxRun = 16;

/// Writes the words of the counters (a, b, c, d), (a + 1, b, c, d) and so on, for `runs` times
/// kPhiloxRun of them.
void philox_run(uint64_t key, uint32_t a, uint32_t b, uint32_t c, uint32_t d, int64_t runs,
                uint32_t* words);

}  // namespace cpu
}  // namespace lockstep
