#pragma once

#include <cstdint>
#include <span>

// Kernels over plain buffers, for the sums over lanes and ranks, which are no ops.

namespace lockstep {

inline constexpr size_t kMostTerms = 32;

// `add_buffers` sets out = terms[0] + (terms[1] + (...)), element by element. There are 1 to
// kMostTerms terms, and `out` may be one of them. `add_to_each` sets to[i] = from[i] + shift.

namespace cpu {
void add_buffers(std::span<float> out, std::span<const float* const> terms);
void add_to_each(int32_t* to, const int32_t* from, int64_t count, int32_t shift);
}  // namespace cpu

namespace gpu {
/// `stream` is a cudaStream_t.
void add_buffers(void* stream, std::span<float> out, std::span<const float* const> terms);
void add_to_each(int32_t* to, const int32_t* from, int64_t count, int32_t shift);
}  // namespace gpu

}  // namespace lockstep
