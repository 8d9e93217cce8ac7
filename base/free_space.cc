#include "base/free_space.h"

#include <fmt/core.h>
#include <sys/statvfs.h>

#include "base/process.h"
#include "base/text.h"

namespace lockstep {

std::string find_lack_of_space(const std::string& directory, uint64_t needed) {
  struct statvfs space = {};
  // A file system without a limit reports a total of zero.
  if (::statvfs(directory.c_str(), &space) != 0 || space.f_blocks == 0) return "";
  const bool is_out_of_inodes = space.f_files > 0 && space.f_favail == 0;
  const uint64_t free = is_out_of_inodes ? 0 : space.f_bavail * space.f_frsize;
  if (free >= needed) return "";
  return fmt::format("{} on {} has only {} of free space; make room, or {}", directory, host_name(),
                     format_bytes(free),
                     directory == kSharedMemoryDirectory ? "give the container a larger --shm-size"
                                                         : "set TMPDIR to another folder");
}

std::string find_full_scratch_space() {
  constexpr uint64_t kNextToNothing = 8 << 20;
  const std::string lack =
      find_lack_of_space(environment("TMPDIR").value_or("/tmp"), kNextToNothing);
  return lack.empty() ? find_lack_of_space(kSharedMemoryDirectory, kNextToNothing) : lack;
}

}  // namespace lockstep
