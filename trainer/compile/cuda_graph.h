#pragma once

#include <functional>

#include "trainer/tensor/stream.h"

namespace lockstep::compile {

/// Records, without running it, the work that `enqueue` puts on the GPU's stream. The result
/// launches that work as one CUDA graph.
std::function<void()> capture_cuda_graph(Stream& stream, const std::function<void()>& enqueue);

}  // namespace lockstep::compile
