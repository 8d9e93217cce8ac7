#include <cuda_runtime_api.h>
#include <nvrtc.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/file_system.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/process.h"
#include "base/shared_library.h"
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
  const std::array options = {architecture.c_str(), "--fmad=false"};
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

}  // namespace lockstep::engines
