#pragma once

#include <string>
#include <vector>
#include "base/group.h"
#include "comm/world.h"

namespace lockstep::comm {

/// This rank's share of its host's cores, at least 1: the cores that it may run on, divided among
/// the ranks that may run there too, and held to the container's CPU quota. Collective.
int share_of_cores(World& world);

struct Gpu {
  std::string uuid;
  std::string model;
  int multiprocessors = 0;
  /// Its place on the PCI bus, which the MIG slices of one card share.
  std::string bus_id;
};

struct VisibleGpus {
  /// In CUDA's order, after CUDA_VISIBLE_DEVICES.
  std::vector<Gpu> gpus;
  /// Why there are none, if there are none.
  std::string why_none;
  /// Whether the host seems meant to have some, so that going without deserves a warning.
  bool none_is_a_surprise = false;
};

/// Opens the driver if there is one. A missing or old driver means no GPUs, not an error.
VisibleGpus find_gpus();

/// Makes CUDA count GPUs as nvidia-smi and Slurm do. It is for a program's start, since it changes
/// the environment.
void count_gpus_by_bus();

/// Makes GPU `index` of the visible ones this thread's device. Returns the one that was.
int use_gpu(int index);

/// Picks this rank's GPU, as an index into `visible`. It works whether ranks see all GPUs of their
/// host or one each. Collective: if a rank has none, or two would share a card without `share_gpu`,
/// all ranks throw.
int choose_gpu(Group& group, const VisibleGpus& visible, const std::string& host, int local_rank,
               bool share_gpu);

// The libraries that this process runs on. Finding them starts neither MPI nor a CUDA context, and
// so needs no mpirun and takes no GPU memory.

struct MpiLibrary {
  /// Such as "Open MPI v4.1.4".
  std::string version;
  std::string file;
  /// Why there is none. Empty if there is one.
  std::string trouble;
};

/// A version is empty if its library is absent, and all are in a build without CUDA.
struct GpuLibraries {
  /// Such as "13.0": the runtime that is built in, and the newest that the driver supports.
  std::string cuda_runtime;
  std::string cuda_driver;
  /// Such as "2.28.9".
  std::string nccl;
  /// Why a CUDA build could not use NCCL. Empty if it could.
  std::string nccl_trouble;
};

MpiLibrary find_mpi_library();
GpuLibraries find_gpu_libraries();
/// That field alone, for which no library is opened.
std::string cuda_runtime_version();

/// A line for each library, ending in a newline.
std::string describe_libraries(const MpiLibrary& mpi = find_mpi_library(),
                               const GpuLibraries& gpu = find_gpu_libraries());

}  // namespace lockstep::comm
