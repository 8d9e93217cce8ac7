#pragma once

#include <cstddef>

#include "checkpoint/tensor_reader.h"
#include "trainer/compile/program.h"

// Predicting with tables that stay in the model's file.

namespace lockstep::job {

/// How many bytes of a model's tables, all together, may be loaded onto this device.
size_t room_for_tables(Device device);

/// Of a program whose weights are named by their keys in `stored`: makes the tables that are only
/// looked up read their rows from the mapped file, but for the smallest that fit in `room` bytes.
/// The result has the same bits, and does not capture the mapped tables.
compile::Program map_large_tables(const compile::Program& program,
                                  const checkpoint::TensorReader& stored, size_t room);

}  // namespace lockstep::job
