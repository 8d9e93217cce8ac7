#pragma once

// For writing ops: `OpDefinition`, `apply`, `grad`, `gradient_error`, `register_op`, the loops of
// CPU kernels, and math that gives the same bits on every device.

#include "trainer/graph/apply.h"
#include "trainer/graph/basic_ops.h"
#include "trainer/graph/elementwise.h"
#include "trainer/graph/grad.h"
#include "trainer/kernels/math.h"
#include "trainer/ops/gradient_check.h"
#include "trainer/ops/registry.h"
