#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::launcher {

struct Host {
  std::string name;
  /// How many ranks it can take or, in a placement, does take.
  int slots = 1;

  bool operator==(const Host&) const = default;
};
using Hosts = std::vector<Host>;

int total_slots(const Hosts& hosts);

/// Such as "4 ranks on a (2), b (2)".
std::string describe(const Hosts& placement);

/// Fills the hosts in order, with as many of `ranks` as fit.
Hosts place(const Hosts& hosts, int ranks);

/// Lines of `name`, `name slots=N` or `name:N`, and comments after `#`. The slots of a repeated
/// name add up. Throws an InputError with the file and line.
Hosts read_hostfile(const std::string& path);

/// Pairs node names with Slurm's task counts, such as "2(x3),1". Throws an InputError.
Hosts parse_allocation(const std::vector<std::string>& nodes, std::string_view tasks_per_node);

}  // namespace lockstep::launcher
