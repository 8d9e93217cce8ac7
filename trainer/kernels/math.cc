#include "trainer/kernels/math.h"

#include <utility>

namespace lockstep {
namespace {

thread_local Precision current_precision = Precision::kF32;

}  // namespace

Precision matmul_precision() { return current_precision; }

PrecisionScope::PrecisionScope(Precision precision)
    : outer_(std::exchange(current_precision, precision)) {}

PrecisionScope::~PrecisionScope() { current_precision = outer_; }

}  // namespace lockstep
