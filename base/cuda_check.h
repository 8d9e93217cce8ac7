#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "base/error.h"

namespace lockstep {

/// `action` completes the sentence "CUDA failed to ...".
inline void check_cuda(cudaError_t status, std::string_view action) {
  if (status != cudaSuccess) {
    cudaGetLastError();  // Or, if the caller recovers, CUB would later take the error for its own.
    throw RuntimeError("CUDA failed to {}: {}", action, cudaGetErrorString(status));
  }
}

}  // namespace lockstep
