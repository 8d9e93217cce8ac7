#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

/// A bound on the host memory that this process can have.
struct MemoryLimit {
  uint64_t bytes = 0;
  /// Such as "ulimit -v".
  std::string cause;
  /// The processes of a host that have the same one share the bytes. Empty if they are its own.
  std::string scope;
};

/// The host's memory with its swap, the limits of this process's cgroups, and what its resource
/// limits have left. There is at least one.
std::vector<MemoryLimit> find_memory_limits();

}  // namespace lockstep
