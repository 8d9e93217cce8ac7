#include "base/memory_limits.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

namespace lockstep {
namespace {

/// A limit binds the groups below it too. A container sees its own group as `root`.
void add_limits_along(const std::filesystem::path& root, std::filesystem::path group,
                      const char* file, std::vector<MemoryLimit>& limits) {
  for (;; group = group.parent_path()) {
    const std::filesystem::path folder = root / group;
    struct stat info = {};
    // "max" fails to parse, and so means no limit.
    if (uint64_t bytes = 0;
        (std::ifstream(folder / file) >> bytes) && ::stat(folder.c_str(), &info) == 0) {
      limits.push_back({bytes, "the cgroup's memory limit", std::to_string(info.st_ino)});
    }
    if (group.empty()) return;
  }
}

void add_cgroup_limits(std::vector<MemoryLimit>& limits) {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const auto group = std::filesystem::path(line.substr(line.find(":/") + 1)).relative_path();
    if (line.starts_with("0::")) {
      add_limits_along("/sys/fs/cgroup", group, "memory.max", limits);
    } else if (line.find(":memory:") != std::string::npos) {
      add_limits_along("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes", limits);
    }
  }
}

void add_resource_limits(std::vector<MemoryLimit>& limits) {
  std::array<uint64_t, 6> pages = {};
  std::ifstream usage("/proc/self/statm");
  for (uint64_t& count : pages) usage >> count;
  const auto add = [&](auto resource, uint64_t pages_in_use, const char* cause) {
    rlimit limit = {};
    if (::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return;
    const uint64_t in_use = pages_in_use * ::sysconf(_SC_PAGESIZE);
    limits.push_back({limit.rlim_cur - std::min<uint64_t>(in_use, limit.rlim_cur), cause});
  };
  add(RLIMIT_AS, pages.front(), "ulimit -v");
  add(RLIMIT_DATA, pages.back(), "ulimit -d");
}

}  // namespace

std::vector<MemoryLimit> find_memory_limits() {
  struct sysinfo host = {};
  ::sysinfo(&host);
  std::vector<MemoryLimit> limits = {
      {(uint64_t{host.totalram} + host.totalswap) * host.mem_unit, "the host's memory", "host"}};
  add_cgroup_limits(limits);
  add_resource_limits(limits);
  return limits;
}

}  // namespace lockstep
