#pragma once

#include <functional>

#include "trainer/tensor/tensor.h"

namespace lockstep {

/// Compares, for each element of each variable, the gradient of a random weighting of `function`'s
/// result with central differences.
void expect_right_gradients(const std::function<Tensor()>& function, const Tensors& variables);

/// Expects the result and its gradients to have the same bits at 1, 2, 3 and 16 threads.
void expect_same_bits_at_any_thread_count(const std::function<Tensor()>& function,
                                          const Tensors& variables);

}  // namespace lockstep
