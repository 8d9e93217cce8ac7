#pragma once

#include <cstdint>
#include <string>

namespace lockstep {

inline constexpr const char* kSharedMemoryDirectory = "/dev/shm";

/// Empty unless `directory`, which is /dev/shm or in TMPDIR, has less than `needed` bytes free.
/// Then it says so, and how to mend it. Libraries that fill such a place fail without naming it.
std::string find_lack_of_space(const std::string& directory, uint64_t needed);

/// The same, of whichever of TMPDIR and /dev/shm is all but full.
std::string find_full_scratch_space();

}  // namespace lockstep
