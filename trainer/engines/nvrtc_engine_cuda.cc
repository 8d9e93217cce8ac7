#include <cuda.h>
#include <cuda_runtime_api.h>
#include <nvrtc.h>
#include <unistd.h>
#include <algorithm>
#include <functional>
#include <map>
#include <mutex>
#include "base/bytes.h"
#include "base/cuda_check.h"
#include "base/file_system.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/process.h"
#include "trainer/engines/engines.h"
#include "trainer/engines/kernel_source.h"

namespace lockstep::engines {
namespace {

struct Nvrtc {
  SharedLibrary library{fmt::format("libnvrtc.so.{}", CUDART_VERSION / 1000),
                        "install NVRTC, or add its folder to LD_LIBRARY_PATH"};
  LOCKSTEP_IMPORT(library, nvrtcVersion);
  LOCKSTEP_IMPORT(library, nvrtcCreateProgram);
  LOCKSTEP_IMPORT(library, nvrtcCompileProgram);
  LOCKSTEP_IMPORT(library, nvrtcGetProgramLogSize);
  LOCKSTEP_IMPORT(library, nvrtcGetProgramLog);
  LOCKSTEP_IMPORT(library, nvrtcGetCUBINSize);
  LOCKSTEP_IMPORT(library, nvrtcGetCUBIN);
  LOCKSTEP_IMPORT(library, nvrtcDestroyProgram);
};

const Nvrtc& nvrtc() {
  static const Nvrtc instance;
  return instance;
}

std::string run_nvrtc(const std::string& source, const std::string& architecture) {
  const Nvrtc& api = nvrtc();
  nvrtcProgram program = nullptr;
  if (api.nvrtcCreateProgram(&program, source.c_str(), "elementwise.cu", 0, nullptr, nullptr) !=
      NVRTC_SUCCESS) {
    throw RuntimeError("NVRTC cannot create a program");
  }
  const std::array options = {architecture.c_str(), "--fmad=false", "--std=c++17",
                              "--device-as-default-execution-space"};
  const bool compiled =
      api.nvrtcCompileProgram(program, options.size(), options.data()) == NVRTC_SUCCESS;
  size_t size = 0;
  (compiled ? api.nvrtcGetCUBINSize : api.nvrtcGetProgramLogSize)(program, &size);
  std::string output(size, '\0');
  (compiled ? api.nvrtcGetCUBIN : api.nvrtcGetProgramLog)(program, output.data());
  api.nvrtcDestroyProgram(&program);
  if (!compiled) throw RuntimeError("NVRTC failed: {}", output.substr(0, output.find('\0')));
  return output;
}

/// A cache file is the code's checksum, and then the code.
std::string with_checksum(std::string_view code) {
  const uint64_t checksum = hash(code);
  return std::string(bytes_of(&checksum, 1)).append(code);
}

}  // namespace

std::string compile_kernel(const std::string& source, int compute_capability,
                           const std::string& cache_directory) {
  int major = 0;
  int minor = 0;
  nvrtc().nvrtcVersion(&major, &minor);
  const std::string path = join_path(
      cache_directory,
      fmt::format("{:016x}-nvrtc{}.{}-sm{}", hash(source), major, minor, compute_capability));
  FileSystem& files = local_file_system();
  try {
    const std::string cached = files.read(path);
    std::string code = cached.substr(std::min(cached.size(), sizeof(uint64_t)));
    if (cached == with_checksum(code)) return code;
  } catch (const RuntimeError& error) {
    log::detail("no cached kernel: {}", error.what());
  }

  std::string code = run_nvrtc(source, fmt::format("--gpu-architecture=sm_{}", compute_capability));
  try {
    // Other ranks are writing the same file.
    const std::string mine = fmt::format("{}.{}.{}", path, host_name(), ::getpid());
    files.make_directories(cache_directory);
    files.write_synced(mine, with_checksum(code));
    files.rename(mine, path);
  } catch (const RuntimeError& error) {
    log::detail("cannot cache a kernel: {}", error.what());
  }
  return code;
}

namespace {

/// The runtime can load generated code only from CUDA 12.8 on, so the driver does it. A stream that
/// is being captured records the driver's launches just as it does the runtime's.
struct Driver {
  SharedLibrary library{"libcuda.so.1", "install NVIDIA's driver"};
  LOCKSTEP_IMPORT(library, cuGetErrorString);
  LOCKSTEP_IMPORT(library, cuModuleLoadData);
  LOCKSTEP_IMPORT(library, cuModuleGetFunction);
  LOCKSTEP_IMPORT(library, cuLaunchKernel);
};

const Driver& driver() {
  static const Driver instance;
  return instance;
}

/// `action` completes the sentence "CUDA failed to ...".
void check_driver(CUresult status, std::string_view action) {
  if (status == CUDA_SUCCESS) return;
  const char* cause = nullptr;
  driver().cuGetErrorString(status, &cause);
  throw RuntimeError("CUDA failed to {}: {}", action, cause != nullptr ? cause : "unknown error");
}

std::string kernel_cache_directory() {
  return environment("XDG_CACHE_HOME").value_or(environment("HOME").value_or(".") + "/.cache") +
         "/lockstep/nvrtc";
}

int compute_capability(int device) {
  int major = 0;
  int minor = 0;
  check_cuda(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device),
             "describe the GPU");
  check_cuda(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device),
             "describe the GPU");
  return 10 * major + minor;
}

/// The kernel that `source` defines, for the current GPU. It is loaded once and never unloaded, so
/// that it outlives any queued launch or captured graph. A job has only a few formulas.
CUfunction kernel_of(const std::string& source) {
  struct Loaded {
    std::string code;  // The driver may read it as late as the first launch.
    CUfunction kernel = nullptr;
  };
  static std::mutex mutex;
  static std::map<std::pair<int, std::string>, Loaded> all;

  int device = 0;
  check_cuda(cudaGetDevice(&device), "find the GPU");
  // The driver works in the thread's context, and this makes the runtime's context that one.
  check_cuda(cudaSetDevice(device), "select a GPU");
  const std::scoped_lock lock(mutex);
  Loaded& loaded = all[{device, source}];
  if (loaded.kernel != nullptr) return loaded.kernel;

  loaded.code = compile_kernel(source, compute_capability(device), kernel_cache_directory());
  CUmodule handle = nullptr;
  check_driver(driver().cuModuleLoadData(&handle, loaded.code.data()), "load a generated kernel");
  CUfunction kernel = nullptr;
  check_driver(driver().cuModuleGetFunction(&kernel, handle, kKernelName),
               "find a generated kernel");
  return loaded.kernel = kernel;
}

void launch_generated(CUfunction kernel, const KernelArgs& k) {
  constexpr int64_t kThreads = 256;
  constexpr int64_t kMostBlocks = 65536;
  RowCount rows = k.out[0].spec().rows.for_kernel();
  int64_t width = k.out[0].width();
  const int64_t blocks = std::min((rows.capacity * width + kThreads - 1) / kThreads, kMostBlocks);
  if (blocks == 0) return;

  std::vector<std::byte*> tensors;
  for (size_t i = 0; i < k.in.size() + k.out.size(); ++i)
    tensors.push_back(compile::slot(k, i).address());
  std::vector<void*> arguments = {static_cast<void*>(&rows.live), &rows.capacity, &width};
  for (std::byte*& tensor : tensors) arguments.push_back(static_cast<void*>(&tensor));
  check_driver(driver().cuLaunchKernel(kernel, blocks, 1, 1, kThreads, 1, 1, /*sharedMemBytes=*/0,
                                       static_cast<CUstream>(k.stream.native()), arguments.data(),
                                       /*extra=*/nullptr),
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
    return std::bind_front(launch_generated,
                           kernel_of(kernel_source(compile::FusedElementwise(group))));
  }
};

}  // namespace

std::shared_ptr<compile::Engine> make_nvrtc_engine() { return std::make_shared<NvrtcEngine>(); }

}  // namespace lockstep::engines
