#include "comm/devices.h"
#include <dlfcn.h>
#include <sched.h>
#include <algorithm>
#include <array>
#include <climits>
#include <fstream>
#include <optional>
#include "base/bytes.h"
#include "base/error.h"
#include "base/process.h"
#include "comm/mpi.h"

namespace lockstep::comm {
namespace {

/// How many cores' worth of time the cgroup allows.
int quota_in_cores() {
  int64_t quota = 0;
  int64_t period = 0;
  // "max" fails to parse, and so means no quota.
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) || period <= 0) return INT_MAX;
  return static_cast<int>((quota + period - 1) / period);
}

}  // namespace

void count_gpus_by_bus() { set_default_environment("CUDA_DEVICE_ORDER", "PCI_BUS_ID"); }

int share_of_cores(World& world) {
  cpu_set_t mine = {};
  ::sched_getaffinity(0, sizeof(mine), &mine);
  const std::vector<std::string> masks = world.exchange(bytes_of(&mine, 1));
  const std::vector<int> neighbours = world.local_ranks();
  const auto rivals = std::ranges::count_if(neighbours, [&](int rank) {
    auto shared = load<cpu_set_t>(masks[rank]);
    CPU_AND(&shared, &shared, &mine);
    return CPU_COUNT(&shared) > 0;
  });
  const int64_t by_mask = CPU_COUNT(&mine) / std::max<int64_t>(rivals, 1);
  const int64_t by_quota = quota_in_cores() / std::ssize(neighbours);
  return static_cast<int>(std::max<int64_t>(std::min(by_mask, by_quota), 1));
}

namespace {

/// The first two ranks that have the same item, if any do.
std::optional<std::pair<int, int>> first_twins(const std::vector<std::string>& items) {
  for (int rank = 0; rank < std::ssize(items); ++rank) {
    const auto first = static_cast<int>(std::ranges::find(items, items[rank]) - items.begin());
    if (first != rank) return std::pair{first, rank};
  }
  return std::nullopt;
}

}  // namespace

int choose_gpu(Group& group, const VisibleGpus& visible, const std::string& host, int local_rank,
               bool share_gpu) {
  int index = 0;
  const std::vector<std::string> choices = group.gather([&] {
    if (visible.gpus.empty()) {
      throw InputError("no GPU can be used{}: {}",
                       group.size() > 1 ? fmt::format(" by rank {} on {}", group.rank(), host) : "",
                       visible.why_none);
    }
    index = local_rank % static_cast<int>(visible.gpus.size());
    return fmt::format("{} on {}", visible.gpus[index].uuid, host);
  });
  const std::vector<std::string> cards =
      group.exchange(fmt::format("{} on {}", visible.gpus[index].bus_id, host));
  if (share_gpu) return index;
  if (const auto twins = first_twins(choices)) {
    throw SharedError(InputError(
        "ranks {} and {} would both use {}; start one rank for each GPU, or pass --share_gpu or "
        "--device cpu",
        twins->first, twins->second, choices[twins->first]));
  }
  if (const auto twins = first_twins(cards)) {
    throw SharedError(InputError(
        "ranks {} and {} have MIG slices of one card, {}, which NCCL takes for one GPU; use whole "
        "GPUs, or pass --share_gpu to join the slices over sockets",
        twins->first, twins->second, cards[twins->first]));
  }
  return index;
}

MpiLibrary find_mpi_library() {
  try {
    mpi();
  } catch (const InputError& error) {
    return {.trouble = error.what()};
  }
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text = {};
  int length = 0;
  check_mpi(mpi().MPI_Get_library_version(text.data(), &length));
  const std::string version = text.data();
  Dl_info symbol = {};
  ::dladdr(reinterpret_cast<void*>(mpi().MPI_Init_thread), &symbol);
  return {version.substr(0, version.find_first_of(",\n")), symbol.dli_fname};
}

std::string describe_libraries(const MpiLibrary& mpi, const GpuLibraries& gpu) {
  const std::string first = mpi.trouble.empty()
                                ? fmt::format("MPI: {}, from {}\n", mpi.version, mpi.file)
                                : fmt::format("MPI: {}\n", mpi.trouble);
  if (gpu.cuda_runtime.empty()) return first + "CUDA: built without CUDA\n";
  return fmt::format("{}CUDA runtime: {}\nNVIDIA driver: {}\nNCCL: {}\n", first, gpu.cuda_runtime,
                     gpu.cuda_driver.empty() ? "no driver" : "for CUDA " + gpu.cuda_driver,
                     gpu.nccl.empty() ? "not found" : gpu.nccl);
}

}  // namespace lockstep::comm
