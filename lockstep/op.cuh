#pragma once

// For writing an op's CUDA kernel: `gpu::map_elements` and `gpu::for_each`.

#include "trainer/graph/op.h"
#include "trainer/kernels/launch.cuh"
