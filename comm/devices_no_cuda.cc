#include "comm/communicator.h"
#include "comm/devices.h"

namespace lockstep::comm {

VisibleGpus find_gpus() { return {.why_none = "this build has no CUDA kernels"}; }

int use_gpu(int /*index*/) { throw InputError("{}", find_gpus().why_none); }

std::unique_ptr<Communicator> make_device_communicator(World& /*world*/, void* /*stream*/,
                                                       bool /*share_gpu*/) {
  throw InputError("{}", find_gpus().why_none);
}

GpuLibraries find_gpu_libraries() { return {}; }

std::string cuda_runtime_version() { return ""; }

}  // namespace lockstep::comm
