#pragma once

#include <string>

// What FileSystem, which follows symbolic links, does not tell.

namespace lockstep::checkpoint {

bool is_link(const std::string& path);

/// Whether both paths lead to one place, which need not exist.
bool is_same_place(const std::string& first, const std::string& second);

/// Throws an InputError if `path` is a link that leads nowhere, as one to storage that is away
/// does.
void refuse_if_dangling(const std::string& path);

}  // namespace lockstep::checkpoint
