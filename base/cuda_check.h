#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "base/error.h"

namespace lockstep {

/// `action` completes the sentence "CUDA failed to ...".
inline void check_cuda(cudaError_t status, std::string_view action) {
  if (status != cudaSuccess) {
    throw RuntimeError("CUDA failed to {}: {}", action, cudaGetErrorString(status));
  }
}

}  // namespace lockstep
