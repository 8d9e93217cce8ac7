#include "comm/cores.h"

#include <sched.h>

#include <algorithm>
#include <climits>
#include <fstream>

#include "base/bytes.h"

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

}  // namespace lockstep::comm
