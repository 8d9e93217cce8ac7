#pragma once

#include <string>

#include "trainer/compile/fused_elementwise.h"

namespace lockstep::engines {

inline constexpr const char* kKernelName = "elementwise";

/// CUDA C++ for a kernel that computes the formula, with the bits of the ops' own kernels. Its
/// parameters are a pointer to the row count, which may be null, the capacity, the width, and then
/// the inputs and the outputs.
std::string kernel_source(const compile::FusedElementwise& formula);

/// Machine code for a GPU of this compute capability, such as 90, from the cache in
/// `cache_directory` or else from NVRTC. It needs a build with CUDA, and no GPU. A cache that is
/// damaged or cannot be written only costs time. Throws an Error if the source does not compile.
std::string compile_kernel(const std::string& source, int compute_capability,
                           const std::string& cache_directory);

}  // namespace lockstep::engines
