#include <fmt/format.h>
#include <span>
#include "base/cuda_check.h"
#include "comm/devices.h"
#include "comm/nccl.h"

namespace lockstep::comm {

VisibleGpus find_gpus() {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0) return {.why_none = "there is no NVIDIA driver"};
    if (status == cudaErrorNoDevice) return {.why_none = cudaGetErrorString(status)};
    return {
        .why_none = fmt::format("{} (the driver is for CUDA {}, and this build for {})",
                                cudaGetErrorString(status), driver / 1000, CUDART_VERSION / 1000),
        .none_is_a_surprise = true};
  }
  VisibleGpus visible;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties = {};
    check_cuda(cudaGetDeviceProperties(&properties, index), "describe a GPU");
    if (const int capability = 10 * properties.major + properties.minor;
        capability < LOCKSTEP_OLDEST_GPU) {
      return {.why_none = fmt::format(
                  "{} is sm_{}, and this build needs sm_{}; set CMAKE_CUDA_ARCHITECTURES, "
                  "or hide it with CUDA_VISIBLE_DEVICES",
                  &properties.name[0], capability, LOCKSTEP_OLDEST_GPU),
              .none_is_a_surprise = true};
    }
    std::string uuid = "GPU-";
    for (const char byte : properties.uuid.bytes) {
      uuid += fmt::format("{:02x}", static_cast<unsigned char>(byte));
    }
    visible.gpus.push_back({uuid, &properties.name[0], properties.multiProcessorCount,
                            fmt::format("{:04x}:{:02x}:{:02x}", properties.pciDomainID,
                                        properties.pciBusID, properties.pciDeviceID)});
  }
  return visible;
}

int use_gpu(int index) {
  int before = 0;
  check_cuda(cudaGetDevice(&before), "find the selected GPU");
  check_cuda(cudaSetDevice(index), "select a GPU");
  return before;
}

namespace {

std::string format_cuda_version(int code) {
  return code == 0 ? "" : fmt::format("{}.{}", code / 1000, code % 1000 / 10);
}

}  // namespace

std::string cuda_runtime_version() { return format_cuda_version(CUDART_VERSION); }

GpuLibraries find_gpu_libraries() {
  int driver = 0;  // It stays 0 if there is none.
  cudaDriverGetVersion(&driver);
  GpuLibraries libraries{.cuda_runtime = cuda_runtime_version(),
                         .cuda_driver = format_cuda_version(driver)};
  try {
    libraries.nccl = nccl_version();
    nccl();
  } catch (const InputError& error) {
    libraries.nccl_trouble = error.what();
  }
  return libraries;
}

}  // namespace lockstep::comm
