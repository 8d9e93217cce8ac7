#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

/// Why `path` is not what its author took it for, and what to write instead: it is a URL, or begins
/// with a `~` or a variable that no shell has expanded. The system would take either for the name
/// of a folder. Empty for an ordinary path.
std::optional<std::string> fault_of_path(std::string_view path);

/// The absolute path, with the links resolved in the part of it that exists.
std::string resolved(const std::string& path);

}  // namespace lockstep
