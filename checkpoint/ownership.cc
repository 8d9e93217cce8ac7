#include "checkpoint/ownership.h"

#include <sys/stat.h>

#include "base/local_path.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/links.h"
#include "checkpoint/store.h"

namespace lockstep::checkpoint {
namespace {

/// The file is the inode and the path, on a line each.
struct Owner {
  /// A move within a file system keeps it, and a copy does not.
  std::string inode;
  std::string path;

  bool operator==(const Owner&) const = default;
};

std::string owner_file(const RunDirectory& run) { return join_path(run.checkpoints(), ".owner"); }

Owner recorded_owner(FileSystem& files, const RunDirectory& run) {
  if (!files.exists(owner_file(run))) return {};
  const std::string text = files.read(owner_file(run));
  const size_t end = text.find('\n');
  if (end == std::string::npos) return {};
  return {text.substr(0, end), text.substr(end + 1, text.size() - end - 2)};
}

Owner as_owner(const RunDirectory& run) {
  struct stat info = {};
  ::stat(run.path().c_str(), &info);
  return {std::to_string(info.st_ino), resolved(run.path())};
}

}  // namespace

void check_ownership(FileSystem& files, const RunDirectory& run) {
  if (!is_link(run.checkpoints())) return;
  std::vector<RunDirectory> claimants;
  if (const Owner owner = recorded_owner(files, run); !owner.path.empty()) {
    claimants.emplace_back(owner.path);
  }
  // The link may also lead straight into another run.
  const RunDirectory around(parent_path(resolved(run.checkpoints())));
  if (files.exists(around.status())) claimants.push_back(around);

  for (const RunDirectory& other : claimants) {
    if (is_same_place(other.path(), run.path())) continue;
    if (!is_same_place(other.checkpoints(), run.checkpoints())) continue;
    throw InputError(
        "{} is a link to the checkpoints of the run {}, and each run would prune the other's. "
        "Replace the link by a copy of those checkpoints, or start a new run directory with "
        "--resume_from",
        run.checkpoints(), other.path());
  }
}

void take_ownership(FileSystem& files, const RunDirectory& run) {
  if (!is_link(run.checkpoints())) return;
  const Owner before = recorded_owner(files, run);
  const Owner now = as_owner(run);
  if (before == now) return;
  // A run that was moved to another file system looks just like a copy whose original has moved.
  if (before.inode != now.inode && before.path != now.path) {
    for (const std::string& path : Store(files, run).list()) {
      if (is_link(path)) continue;
      keep_for_good(files, path);
      log::info("{} may be another run's, so it is never pruned", path);
    }
  }
  files.replace(owner_file(run), fmt::format("{}\n{}\n", now.inode, now.path));
}

}  // namespace lockstep::checkpoint
