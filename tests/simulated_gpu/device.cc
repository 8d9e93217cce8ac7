// The GPUs of a host, and the launch of a kernel on one. They have an H100's limits, so that
// kernels are planned as on that card.

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "tests/simulated_gpu/machine.h"

namespace simulated_gpu {
namespace {

constexpr int kGpus = 4;
constexpr size_t kUsualSharedBytes = 48 << 10;
constexpr size_t kMostSharedBytes = 227 << 10;

thread_local int selected = 0;

int multiprocessors() { return setting("MULTIPROCESSORS", 132); }
int driver_version() { return setting("DRIVER", CUDART_VERSION); }

/// As in CUDA, the list ends before the first item that names no GPU.
const std::vector<int>& visible_gpus() {
  static const std::vector<int> gpus = [] {
    std::vector<int> found;
    const std::string list = lockstep::environment("CUDA_VISIBLE_DEVICES").value_or("0,1,2,3");
    for (const std::string& item : lockstep::split_list(list)) {
      const int64_t number = lockstep::parse_integer(item).value_or(-1);
      if (number < 0 || number >= kGpus) break;
      found.push_back(static_cast<int>(number));
    }
    return found;
  }();
  return gpus;
}

bool is_visible(int device) { return device >= 0 && device < std::ssize(visible_gpus()); }

/// By kernel, where it has asked for more than is usual.
std::map<const void*, size_t> shared_limits;

uint64_t volume(dim3 extent) { return uint64_t{extent.x} * extent.y * extent.z; }

/// The blocks of a cooperative launch each have a part of it. Others take turns.
struct alignas(16) SharedQuad {
  std::byte bytes[16];
};
std::vector<SharedQuad> shared_quads;
size_t quads_of_block = 0;

std::byte* shared_memory_of_block() {
  const size_t block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  return shared_quads[running.is_cooperative ? block * quads_of_block : 0].bytes;
}

void run_grid(const cudaLaunchConfig_t& config, bool is_cooperative,
              const std::function<void()>& run_thread) {
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  static bool downwards = is_reversed();
  downwards = !downwards;
  running = {downwards, is_cooperative, false, false, shared_memory_of_block};
  quads_of_block = (config.dynamicSmemBytes + sizeof(SharedQuad) - 1) / sizeof(SharedQuad);
  shared_quads.resize(quads_of_block * (is_cooperative ? volume(gridDim) : 1));
  for_each_index(gridDim, blockIdx, [&] {
    std::ranges::fill(std::as_writable_bytes(std::span(shared_quads)), std::byte{0xFF});
    running.block_is_done = false;
    int started = 0;
    for_each_index(blockDim, threadIdx, [&] {
      run_thread();
      if (running.block_is_done && started > 0) fault("only some threads of a block reach a phase");
      ++started;
      return running.block_is_done;
    });
    return running.grid_is_done;
  });
}

}  // namespace

void fault(std::string_view what) {
  fmt::print(stderr, "simulated GPU: {}\n", what);
  std::abort();
}

int setting(const char* name, int usual) {
  const std::string variable = fmt::format("SIMULATED_GPU_{}", name);
  const std::optional<std::string> text = lockstep::environment(variable.c_str());
  const std::optional<int64_t> value = text ? lockstep::parse_integer(*text) : usual;
  if (!value) fault(variable + " must be a whole number");
  return static_cast<int>(*value);
}

bool is_reversed() {
  static const bool reversed = setting("REVERSED", 0) != 0;
  return reversed;
}

std::unique_lock<std::recursive_mutex> enter() {
  static std::recursive_mutex mutex;
  std::unique_lock lock(mutex);
  static const int in_use = selected;
  if (!is_visible(selected)) fault("no GPU is visible, and yet one is used");
  if (selected != in_use) {
    fault(fmt::format("a thread uses GPU {}, and the process has begun on {}", selected, in_use));
  }
  return lock;
}

int bus_id() { return visible_gpus().at(selected); }

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   std::function<void()> run_thread) {
  const auto lock = enter();
  // As a build that has only PTX for the GPU meets a driver older than its compiler.
  static const bool can_compile = driver_version() >= CUDART_VERSION;
  if (!can_compile) return cudaErrorUnsupportedPtxVersion;
  const bool is_cooperative =
      std::any_of(config.attrs, config.attrs + config.numAttrs, [](const auto& attribute) {
        return attribute.id == cudaLaunchAttributeCooperative && attribute.val.cooperative != 0;
      });
  const uint64_t blocks = volume(config.gridDim);
  const uint64_t threads = volume(config.blockDim);
  if (blocks == 0 || threads == 0 || threads > 1024 ||
      std::max(config.gridDim.y, config.gridDim.z) > 65535 ||
      config.dynamicSmemBytes > std::max(kUsualSharedBytes, shared_limits[kernel])) {
    return cudaErrorInvalidConfiguration;
  }
  static const int usable = setting("USABLE_MULTIPROCESSORS", multiprocessors());
  if (is_cooperative && std::cmp_greater(blocks, usable)) return cudaErrorCooperativeLaunchTooLarge;
  enqueue(config.stream, [config, is_cooperative, run_thread = std::move(run_thread)] {
    run_grid(config, is_cooperative, run_thread);
  });
  return cudaSuccess;
}

}  // namespace simulated_gpu

namespace sim = simulated_gpu;

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidValue: return "an argument is invalid";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorNoDevice: return "no simulated GPU is visible";
    case cudaErrorNotReady: return "not ready";
    case cudaErrorInvalidConfiguration: return "the launch is beyond the GPU's limits";
    case cudaErrorNoKernelImageForDevice: return "no code for this GPU";
    case cudaErrorUnsupportedPtxVersion: return "the PTX is newer than the driver";
    case cudaErrorCooperativeLaunchTooLarge: return "too many blocks for a cooperative launch";
    case cudaErrorStreamCaptureUnsupported: return "not allowed while a stream is capturing";
    case cudaErrorStreamCaptureInvalidated: return "an earlier call has spoiled the capture";
  }
  return "unknown error";
}

// Every call returns its own error, and a kernel's fault ends the process.
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = sim::driver_version();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = static_cast<int>(sim::visible_gpus().size());
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!sim::is_visible(device)) return cudaErrorInvalidValue;
  const int bus = sim::visible_gpus()[device];
  *properties = {"simulated GPU", {{static_cast<char>(bus)}}, 9, 0, sim::multiprocessors(), 0, bus};
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  switch (attribute) {
    case cudaDevAttrCooperativeLaunch: *value = 1; break;
    case cudaDevAttrMultiProcessorCount: *value = sim::multiprocessors(); break;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = sim::kMostSharedBytes; break;
  }
  return sim::is_visible(device) ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaGetDevice(int* device) {
  *device = sim::selected;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (!sim::is_visible(device)) return cudaErrorInvalidValue;
  sim::selected = device;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute /*attribute*/, int value) {
  const auto lock = sim::enter();
  if (std::cmp_greater(value, sim::kMostSharedBytes)) return cudaErrorInvalidValue;
  sim::shared_limits[kernel] = value;
  return cudaSuccess;
}
