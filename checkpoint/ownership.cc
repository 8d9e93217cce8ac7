#include "checkpoint/ownership.h"

#include <sys/stat.h>

#include "base/local_path.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/directories.h"
#include "checkpoint/links.h"
#include "checkpoint/store.h"

namespace lockstep::checkpoint {
namespace {

/// A folder from which a run deletes.
struct Storage {
  std::string (RunDirectory::*folder)() const;
  /// Each has its own, since both links may lead to one place.
  std::string_view owner_name;
  std::string_view content;
  std::string_view harm;

  std::string of(const RunDirectory& run) const { return (run.*folder)(); }
  std::string owner_file(const RunDirectory& run) const { return join_path(of(run), owner_name); }
};

constexpr Storage kCheckpoints = {&RunDirectory::checkpoints, ".owner", "checkpoints", "prune"};
constexpr Storage kCurves = {&RunDirectory::tensorboard, ".curves_owner", "curves", "cut"};

/// The file is the inode and the path, on a line each.
struct Owner {
  /// A move within a file system keeps it, and a copy does not.
  std::string inode;
  std::string path;

  bool operator==(const Owner&) const = default;
};

Owner recorded_owner(FileSystem& files, const RunDirectory& run, const Storage& storage) {
  if (!files.exists(storage.owner_file(run))) return {};
  const std::string text = files.read(storage.owner_file(run));
  const size_t end = text.find('\n');
  if (end == std::string::npos) return {};
  return {text.substr(0, end), text.substr(end + 1, text.size() - end - 2)};
}

Owner as_owner(const RunDirectory& run) {
  struct stat info = {};
  ::stat(run.path().c_str(), &info);
  return {std::to_string(info.st_ino), resolved(run.path())};
}

void check(FileSystem& files, const RunDirectory& run, const Storage& storage) {
  if (!is_link(storage.of(run))) return;
  std::vector<RunDirectory> claimants;
  if (const Owner owner = recorded_owner(files, run, storage); !owner.path.empty()) {
    claimants.emplace_back(owner.path);
  }
  // The link may also lead straight into another run.
  const RunDirectory around(parent_path(resolved(storage.of(run))));
  if (files.exists(around.status())) claimants.push_back(around);

  for (const RunDirectory& other : claimants) {
    if (is_same_place(other.path(), run.path())) continue;
    if (!is_same_place(storage.of(other), storage.of(run))) continue;
    throw InputError(
        "{0} is a link to the {1} of the run {2}, and each run would {3} the other's. Replace the "
        "link by a copy of those {1}, or start a new run directory with --resume_from",
        storage.of(run), storage.content, other.path(), storage.harm);
  }
}

/// Calls `spare` first, unless the record shows that the storage was this run's.
void take_over(FileSystem& files, const RunDirectory& run, const Storage& storage,
               const std::function<void()>& spare) {
  if (!is_link(storage.of(run))) return;
  const Owner before = recorded_owner(files, run, storage);
  const Owner now = as_owner(run);
  if (before == now) return;
  // A run that was moved to another file system looks just like a copy whose original has moved.
  if (before.inode != now.inode && before.path != now.path) spare();
  files.replace(storage.owner_file(run), fmt::format("{}\n{}\n", now.inode, now.path));
}

}  // namespace

void check_ownership(FileSystem& files, const RunDirectory& run) {
  check(files, run, kCheckpoints);
  check(files, run, kCurves);
}

void take_over_checkpoints(FileSystem& files, const RunDirectory& run) {
  take_over(files, run, kCheckpoints, [&] {
    for (const std::string& path : Store(files, run).list()) {
      if (is_link(path)) continue;
      keep_for_good(files, path);
      log::info("{} may be another run's, so it is never pruned", path);
    }
  });
}

void take_over_tensorboard(FileSystem& files, const RunDirectory& run,
                           const std::function<void(const std::string&)>& copy) {
  // A run that has no curves yet wrote none of them, though a deleted run had its path or inode.
  if (is_link(run.tensorboard()) && !files.exists(run.metrics()) &&
      files.exists(kCurves.owner_file(run))) {
    files.remove(kCurves.owner_file(run));
  }
  take_over(files, run, kCurves, [&] {
    const std::string folder = free_name(files, join_path(run.tensorboard(), "earlier"), ".kept");
    copy(folder);
    if (files.exists(folder)) log::info("curves that may be another run's are kept in {}", folder);
  });
}

}  // namespace lockstep::checkpoint
