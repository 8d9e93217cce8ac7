#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

// What is made from data is no more readable than the data. See docs/privacy.md.

namespace lockstep {

/// From now on, whatever this process creates in `destinations` is closed to all who cannot read
/// every one of `sources`. It narrows the umask, and so reaches libraries and child processes too.
/// Nothing widens it again.
///
/// A source is a file, or a folder that stands for the files directly in it. The folders that lead
/// to it count, except those that lead to the destination as well. Links are followed, and neither
/// a source nor a destination has to exist.
void keep_as_private_as(const std::vector<std::string>& sources,
                        const std::vector<std::string>& destinations);

/// Whether that call would close anything.
bool is_more_private(const std::vector<std::string>& sources,
                     const std::vector<std::string>& destinations);

/// The permission bits that have been ruled out so far: none, those of others, or those of the
/// group too. A folder with a default ACL ignores the umask, so leave them out of a new file's
/// mode.
mode_t withheld_permissions();

/// Closes a file that was made earlier in the same way, or a folder and all that it holds. It
/// passes over what is missing, what belongs to another user, and links to folders. Throws an
/// InputError if the file system does not keep permissions.
void withhold(const std::string& path);

}  // namespace lockstep
