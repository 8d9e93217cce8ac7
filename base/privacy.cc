#include "base/privacy.h"

#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <filesystem>
#include <optional>
#include <set>

#include "base/bytes.h"
#include "base/error.h"
#include "base/file_system.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kOthers = S_IRWXO;
constexpr mode_t kGroupAndOthers = S_IRWXG | S_IRWXO;

/// Who may read what is made from some sources.
struct Audience {
  mode_t ruled_out = 0;
  /// Of the new files, if they all get the same.
  std::optional<gid_t> group;
};

std::atomic<mode_t> withheld = 0;
/// While only the others' bits are withheld: the group that may read the sources.
std::atomic<gid_t> trusted_group = 0;

/// Asks the file server, since another host may have changed the mode a moment ago.
std::optional<struct statx> look_up(const fs::path& path) {
  struct statx info = {};
  if (::statx(AT_FDCWD, path.c_str(), AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &info) != 0)
    return std::nullopt;
  return info;
}

std::vector<posix_acl_xattr_entry> acl_entries(const fs::path& path, const char* attribute) {
  std::string bytes(std::max<ssize_t>(::getxattr(path.c_str(), attribute, nullptr, 0), 0), '\0');
  if (bytes.empty() || ::getxattr(path.c_str(), attribute, bytes.data(), bytes.size()) <= 0)
    return {};
  return load_all<posix_acl_xattr_entry>(bytes.substr(sizeof(posix_acl_xattr_header)));
}

/// The files of `sources`, and every folder that leads to one.
std::set<fs::path> gates_of(const std::vector<std::string>& sources) {
  std::set<fs::path> gates;
  const auto add = [&](const fs::path& path) {
    for (fs::path gate = resolved(path); gates.insert(gate).second;) gate = gate.parent_path();
  };
  for (const std::string& source : sources) {
    if (source.empty()) continue;
    add(source);
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator(source, ignored)) {
      if (entry.is_regular_file(ignored)) add(entry.path());
    }
  }
  return gates;
}

/// The group that new files in a folder get. Empty if an ACL lets others share its permissions.
std::optional<gid_t> group_of_new_files(fs::path folder) {
  std::optional<struct statx> info = look_up(folder);
  for (; !info && folder.has_relative_path(); info = look_up(folder)) folder = folder.parent_path();
  if (!info) return std::nullopt;
  for (const posix_acl_xattr_entry& entry : acl_entries(folder, "system.posix_acl_default")) {
    if (entry.e_tag == ACL_USER || entry.e_tag == ACL_GROUP) return std::nullopt;
  }
  const bool decides = !S_ISDIR(info->stx_mode) || (info->stx_mode & S_ISGID) != 0;
  return decides ? info->stx_gid : ::getegid();
}

/// The bits that a file of `group` must lack, to be closed to all whom `gate` keeps out.
mode_t bits_ruled_out_by(const fs::path& gate, std::optional<gid_t> group) {
  const std::optional<struct statx> info = look_up(gate);
  if (!info) return errno == ENOENT || errno == ENOTDIR ? 0 : kGroupAndOthers;
  const mode_t needed = S_ISDIR(info->stx_mode) ? S_IXOTH : S_IROTH;
  const auto denies = [&](const posix_acl_xattr_entry& entry) {
    return entry.e_tag != ACL_OTHER && (entry.e_perm & needed) == 0;
  };
  if ((info->stx_mode & (needed << 3)) == 0 ||
      std::ranges::any_of(acl_entries(gate, "system.posix_acl_access"), denies)) {
    return kGroupAndOthers;
  }
  if ((info->stx_mode & needed) != 0) return 0;
  return info->stx_gid == group ? kOthers : kGroupAndOthers;
}

bool leads_to(const fs::path& folder, const fs::path& path) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// The bits that a file has and must not have.
mode_t excess_of(const fs::path& path, const struct statx& info) {
  const bool is_trusted =
      info.stx_gid == trusted_group && acl_entries(path, "system.posix_acl_access").empty();
  return info.stx_mode & (is_trusted ? withheld.load() : kGroupAndOthers);
}

Audience audience_of(const std::vector<std::string>& sources,
                     const std::vector<std::string>& destinations) {
  std::set<fs::path> places;
  std::set<std::optional<gid_t>> groups;
  for (const std::string& destination : destinations) {
    if (destination.empty()) continue;
    places.insert(resolved(destination));
    groups.insert(group_of_new_files(resolved(destination)));
  }
  // One umask serves all destinations, so it can trust only a group that they share.
  Audience audience{.group = groups.size() == 1 ? *groups.begin() : std::nullopt};
  for (const fs::path& gate : gates_of(sources)) {
    const auto is_behind_it = [&](const fs::path& place) { return leads_to(gate, place); };
    if (places.empty() || !std::ranges::all_of(places, is_behind_it))
      audience.ruled_out |= bits_ruled_out_by(gate, audience.group);
  }
  return audience;
}

}  // namespace

void keep_as_private_as(const std::vector<std::string>& sources,
                        const std::vector<std::string>& destinations) {
  const auto [ruled_out, group] = audience_of(sources, destinations);
  if (withheld == 0) trusted_group = group.value_or(0);
  const bool is_other_group = withheld != 0 && group != trusted_group.load();
  withheld |= is_other_group ? kGroupAndOthers : ruled_out;
  if (withheld != 0) ::umask(::umask(kGroupAndOthers) | withheld);
}

bool is_more_private(const std::vector<std::string>& sources,
                     const std::vector<std::string>& destinations) {
  return audience_of(sources, destinations).ruled_out != 0;
}

mode_t withheld_permissions() { return withheld; }

void withhold(const std::string& path) {
  if (withheld == 0) return;
  const std::optional<struct statx> info = look_up(path);
  std::error_code ignored;
  const bool is_folder = fs::is_directory(fs::symlink_status(path, ignored));
  if (!info || (!is_folder && !S_ISREG(info->stx_mode))) return;
  const mode_t excess = excess_of(path, *info);
  if (excess == 0) return;

  // The folder comes last, so that one which is closed needs no look inside.
  for (const fs::directory_entry& entry : fs::directory_iterator(path, ignored)) {
    if (!entry.is_symlink(ignored)) withhold(entry.path());
  }
  ::chmod(path.c_str(), info->stx_mode & ALLPERMS & ~excess);
  const std::optional<struct statx> after = look_up(path);
  if (after && after->stx_uid == ::geteuid() && excess_of(path, *after) != 0) {
    throw InputError(
        "{} cannot be made as private as the data, since its file system keeps no permissions; "
        "write to another one, or make the data readable by all",
        path);
  }
}

}  // namespace lockstep
