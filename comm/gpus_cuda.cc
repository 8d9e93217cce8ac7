#include <fmt/format.h>

#include <span>

#include "base/cuda_check.h"
#include "base/process.h"
#include "comm/gpus.h"

namespace lockstep::comm {

VisibleGpus find_gpus() {
  set_default_environment("CUDA_DEVICE_ORDER", "PCI_BUS_ID");  // As nvidia-smi and Slurm count.
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    if (status != cudaErrorInsufficientDriver) return {.why_none = cudaGetErrorString(status)};
    return {.why_none =
                fmt::format("there is no NVIDIA driver for CUDA {}", CUDART_VERSION / 1000)};
  }
  VisibleGpus visible;
  for (int index = 0; index < count; ++index) {
    cudaDeviceProp properties = {};
    check_cuda(cudaGetDeviceProperties(&properties, index), "describe a GPU");
    std::string uuid = "GPU-";
    for (const char byte : properties.uuid.bytes) {
      uuid += fmt::format("{:02x}", static_cast<unsigned char>(byte));
    }
    visible.gpus.push_back({uuid, &properties.name[0]});
  }
  return visible;
}

void use_gpu(int index) { check_cuda(cudaSetDevice(index), "select a GPU"); }

}  // namespace lockstep::comm
