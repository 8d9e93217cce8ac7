#pragma once

#include "trainer/kernels/launch.cuh"
#include "trainer/kernels/sort.h"

namespace lockstep::gpu {

/// Work of several launches is written against this interface, in headers that need no CUDA. The
/// tests have a second backend, which runs the same threads one by one on the CPU.
struct DeviceBackend {
  Stream& stream;

  template <class T>
  T* scratch(int64_t count) const {
    return stream.scratch<T>(count);
  }
  template <class Body>
  void for_each(RowCount rows, int64_t width, const Body& body) const {
    gpu::for_each(stream, rows, width, body);
  }
  void sort_pairs(int32_t count, const uint32_t* keys, const int32_t* values, uint32_t* sorted_keys,
                  int32_t* sorted_values) const {
    gpu::sort_pairs(stream, count, keys, values, sorted_keys, sorted_values);
  }
  void exclusive_sum(int32_t count, const int32_t* values, int32_t* sums) const {
    gpu::exclusive_sum(stream, count, values, sums);
  }
};

}  // namespace lockstep::gpu
