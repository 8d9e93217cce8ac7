#pragma once

#include "trainer/compile/program.h"

// Each pass gives a program that computes the same outputs and makes the same changes to state.

namespace lockstep::compile {

// These three keep every bit.

Program remove_dead_code(const Program& program);
Program merge_common_subexpressions(const Program& program);
/// Runs, once, the nodes whose inputs are constants and whose outputs have fixed rows.
Program fold_constants(const Program& program);

// Fusions may round differently.

/// embedding with sequence_pool, and the same pair in backward.
Program fuse_embedding_pool(const Program& program);
/// log_softmax with nll, and the same pair in backward.
Program fuse_cross_entropy(const Program& program);
/// matmul with add_bias, activate or both.
Program fuse_linear(const Program& program);
/// Connected elementwise ops, into one pass over memory.
Program fuse_elementwise(const Program& program);

}  // namespace lockstep::compile
