#pragma once

#include <cstddef>

#include "checkpoint/tensor_reader.h"
#include "trainer/compile/program.h"

// Predicting with tables that stay in the model's file.

namespace lockstep::job {

/// How large a table may be and still be loaded onto this device.
size_t largest_loaded_table(Device device);

/// Of a program whose weights are named by their keys in `stored`: makes each table that is larger
/// than `largest`, and is only looked up, read its rows from the mapped file. The result has the
/// same bits, and does not capture those tables.
compile::Program map_large_tables(const compile::Program& program,
                                  const checkpoint::TensorReader& stored, size_t largest);

}  // namespace lockstep::job
