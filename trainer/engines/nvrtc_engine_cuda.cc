#include <algorithm>

#include "base/cuda_check.h"
#include "base/process.h"
#include "trainer/engines/engines.h"
#include "trainer/engines/kernel_source.h"

namespace lockstep::engines {
namespace {

std::string kernel_cache_directory() {
  return environment("XDG_CACHE_HOME").value_or(environment("HOME").value_or(".") + "/.cache") +
         "/lockstep/nvrtc";
}

int current_compute_capability() {
  int device = 0;
  int major = 0;
  int minor = 0;
  check_cuda(cudaGetDevice(&device), "find the GPU");
  check_cuda(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device),
             "describe the GPU");
  check_cuda(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device),
             "describe the GPU");
  return 10 * major + minor;
}

void launch_generated(cudaKernel_t kernel, const KernelArgs& k) {
  constexpr int64_t kThreads = 256;
  constexpr int64_t kMostBlocks = 65536;
  RowCount rows = k.out[0].spec().rows.for_kernel();
  int64_t width = k.out[0].width();
  const int64_t blocks = std::min((rows.capacity * width + kThreads - 1) / kThreads, kMostBlocks);
  if (blocks == 0) return;

  std::vector<float*> tensors;
  for (size_t i = 0; i < k.in.size() + k.out.size(); ++i)
    tensors.push_back(compile::slot(k, i).data<float>());
  std::vector<void*> arguments = {static_cast<void*>(&rows.live), &rows.capacity, &width};
  for (float*& tensor : tensors) arguments.push_back(static_cast<void*>(&tensor));
  check_cuda(cudaLaunchKernel(kernel, dim3(blocks), dim3(kThreads), arguments.data(), 0,
                              static_cast<cudaStream_t>(k.stream.native())),
             "launch a kernel of engine nvrtc");
}

class NvrtcEngine final : public compile::Engine {
 public:
  std::string name() const override { return "nvrtc"; }
  Device device() const override { return Device::kCuda; }

  bool takes(const Node& node, const compile::Dataflow& /*flow*/) const override {
    return compile::instruction_for(node.op).has_value();
  }

  compile::GroupKernel build(compile::Program& group) override {
    // CUDA may load the code lazily, so it has to stay.
    const auto code = std::make_shared<const std::string>(
        compile_kernel(kernel_source(compile::Formula(group)), current_compute_capability(),
                       kernel_cache_directory()));
    cudaLibrary_t loaded = nullptr;
    check_cuda(cudaLibraryLoadData(&loaded, code->data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
               "load a generated kernel");
    const std::shared_ptr<CUlib_st> library(loaded, cudaLibraryUnload);
    cudaKernel_t kernel = nullptr;
    check_cuda(cudaLibraryGetKernel(&kernel, loaded, kKernelName), "find a generated kernel");
    return [code, library, kernel](const KernelArgs& k) { launch_generated(kernel, k); };
  }
};

}  // namespace

std::shared_ptr<compile::Engine> make_nvrtc_engine() { return std::make_shared<NvrtcEngine>(); }

}  // namespace lockstep::engines
