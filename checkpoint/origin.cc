#include "checkpoint/origin.h"

#include <google/protobuf/text_format.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/file_system.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/directories.h"
#include "checkpoint/store.h"
#include "run/run_status.h"

namespace lockstep::checkpoint {
namespace {

using google::protobuf::TextFormat;

/// As releases of format version 1 logged it.
constexpr std::string_view kBeganToSave = " began to save step ";

std::string saved_step_file(const RunDirectory& run) {
  return join_path(run.path(), ".saved_step");
}

void update(FileSystem& files, const std::string& path, const std::string& content) {
  if (!files.exists(path) || files.read(path) != content) files.replace(path, content);
}

bool contains(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

std::vector<std::string> logs_of_rank_0(FileSystem& files, const RunDirectory& run) {
  std::vector<std::string> logs;
  if (!files.exists(run.logs())) return logs;
  for (const std::string& name : files.list(run.logs())) {
    if (name.ends_with("-rank-0.log")) logs.push_back(files.read(join_path(run.logs(), name)));
  }
  return logs;
}

/// An attempt begins a save only once its last one is whole.
int64_t saved_step_in(const std::string& log) {
  int64_t saved = 0;
  int64_t begun = 0;
  for (const std::string& line : split_list(log, '\n')) {
    const size_t found = line.find(kBeganToSave);
    if (found != std::string::npos || contains(line, " I stopped by ")) saved = begun;
    if (found == std::string::npos) continue;
    const std::string rest = line.substr(found + kBeganToSave.size());
    begun = parse_integer(rest.substr(0, rest.find(','))).value_or(0);
  }
  return saved;
}

int64_t saved_step_of_version_1(FileSystem& files, const RunDirectory& run) {
  int64_t saved = 0;
  const RunStatus status = read_status(files, run.status()).value_or(RunStatus());
  const bool has_ended_with_a_save =
      status.state == RunStatus::State::kStopped || status.state == RunStatus::State::kFinished;
  if (has_ended_with_a_save && status.total_steps > 0) saved = status.step;
  for (const std::string& log : logs_of_rank_0(files, run)) {
    saved = std::max(saved, saved_step_in(log));
  }
  return saved;
}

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

std::string origin_file(const RunDirectory& run) { return join_path(run.path(), "origin.pbtxt"); }

std::string suffix_of(const Origin::Rollback& rollback) {
  return fmt::format(".rolled-back-{}", rollback.number());
}

std::string curves_folder(const RunDirectory& run, const Origin::Rollback& rollback) {
  return join_path(run.path(), "curves" + suffix_of(rollback));
}

Origin read_origin(FileSystem& files, const RunDirectory& run) {
  Origin origin;
  const std::string path = origin_file(run);
  if (files.exists(path) && !TextFormat::ParseFromString(files.read(path), &origin)) {
    throw InputError("{} is damaged. Delete it, and go on without --resume_from", path);
  }
  return origin;
}

void write_origin(FileSystem& files, const RunDirectory& run, const Origin& origin) {
  std::string text;
  TextFormat::PrintToString(origin, &text);
  if (!text.empty()) update(files, origin_file(run), text);
}

std::optional<bool> logs_show_fork(FileSystem& files, const RunDirectory& run,
                                   const std::string& argument) {
  const std::string words = " resumed from " + argument;
  bool has_saved = false;
  for (const std::string& log : logs_of_rank_0(files, run)) {
    if (contains(log, words + '\n') || contains(log, join_path(words, ""))) return true;
    has_saved |= contains(log, kBeganToSave);
  }
  if (has_saved && files.exists(run.log(1, 0))) return false;
  return std::nullopt;
}

int64_t read_saved_step(FileSystem& files, const RunDirectory& run) {
  const std::string path = saved_step_file(run);
  if (files.exists(path)) return parse_integer(trim(files.read(path))).value_or(1);
  return files.exists(origin_file(run)) ? 0 : saved_step_of_version_1(files, run);
}

void write_saved_step(FileSystem& files, const RunDirectory& run, int64_t step) {
  update(files, saved_step_file(run), fmt::format("{}\n", step));
}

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
