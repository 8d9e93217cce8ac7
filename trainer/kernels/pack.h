#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "trainer/tensor/device.h"

/// Unrolls the next loop on the GPU, wholly or by a given count. An array stays in registers only
/// if the loops over it are unrolled.
#ifdef __CUDA_ARCH__
#define LOCKSTEP_GPU_PRAGMA(text) _Pragma(#text)
#define LOCKSTEP_GPU_UNROLL(...) LOCKSTEP_GPU_PRAGMA(unroll __VA_ARGS__)
#else
#define LOCKSTEP_GPU_UNROLL(...)
#endif

namespace lockstep::gpu {

/// N neighbouring values, which a GPU thread loads or stores with one instruction.
template <class T, int N>
struct alignas(N * sizeof(T)) Pack {
  T values[N];

  LOCKSTEP_HOST_DEVICE static Pack all(T value) {
    Pack pack;
    for (T& each : pack.values) each = value;
    return pack;
  }
  /// Here and in `store`, the address must be a multiple of the pack's size.
  LOCKSTEP_HOST_DEVICE static Pack load(const T* from) {
    return *reinterpret_cast<const Pack*>(from);
  }
  LOCKSTEP_HOST_DEVICE void store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }

  LOCKSTEP_HOST_DEVICE T& operator[](int i) { return values[i]; }
  LOCKSTEP_HOST_DEVICE T operator[](int i) const { return values[i]; }

  LOCKSTEP_HOST_DEVICE Pack operator+(Pack other) const {
    for (int i = 0; i < N; ++i) other[i] = values[i] + other[i];
    return other;
  }
};

/// Calls `body` with a constant: 4 if all rows of `matrices`, whose elements have four bytes, can
/// be cut into aligned packs of four, and otherwise 1.
template <class Body>
void with_pack_size(int64_t width, const std::vector<const void*>& matrices, const Body& body) {
  const auto is_aligned = [](const void* matrix) {
    return reinterpret_cast<uintptr_t>(matrix) % sizeof(Pack<float, 4>) == 0;
  };
  if (width % 4 == 0 && std::all_of(matrices.begin(), matrices.end(), is_aligned)) {
    body(std::integral_constant<int, 4>());
  } else {
    body(std::integral_constant<int, 1>());
  }
}

}  // namespace lockstep::gpu
