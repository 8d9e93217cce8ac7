#pragma once

#include <string_view>

/// Marks per-element math that the CPU kernel and the CUDA kernel of an op both call.
#ifdef __CUDACC__
#define LOCKSTEP_HOST_DEVICE __host__ __device__
#else
#define LOCKSTEP_HOST_DEVICE
#endif

/// Before a loop whose iterations do not depend on each other, where the compiler cannot tell that
/// from the pointers.
#if defined(__GNUC__) && !defined(__clang__) && !defined(__CUDACC__)
#define LOCKSTEP_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#else
#define LOCKSTEP_INDEPENDENT_ITERATIONS
#endif

namespace lockstep {

/// A process uses at most one GPU, so a device needs no index.
enum class Device { kCpu, kCuda };

#ifndef __CUDACC_RTC__  // NVRTC reads this header too, and has no standard library.
constexpr std::string_view to_string(Device device) {
  return device == Device::kCpu ? "cpu" : "cuda";
}
#endif

}  // namespace lockstep
