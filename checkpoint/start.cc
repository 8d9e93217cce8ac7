#include "checkpoint/start.h"

#include <algorithm>
#include <ranges>

#include "base/file_system.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/directories.h"
#include "checkpoint/origin.h"
#include "checkpoint/store.h"
#include "config/changes.h"

namespace lockstep::checkpoint {
namespace {

using Source = Start::Source;

constexpr std::string_view kOrStartAgain =
    "to start again, use another --run_dir or delete this one";

class Planner {
 public:
  Planner(FileSystem& files, const StartRequest& request)
      : files_(files), request_(request), run_(request.run), from_(request.resume_from) {}

  Start plan() && {
    refuse_if_dangling(run_.checkpoints());
    refuse_if_dangling(run_.model());
    refuse_if_dangling(run_.tensorboard());
    check_ownership(files_, run_);
    start_.origin = read_origin(files_, run_);
    own_ = Store(files_, run_).by_step();
    if (start_.rolls_back()) own_.erase(own_.upper_bound(last_rollback().step()), own_.end());

    if (const std::optional<int64_t> step = own_step_asked_for()) {
      obey_rollback(*step);
      return std::move(start_);
    }
    choose_own();
    if (start_.source != Source::kNothing) {
      if (!from_.empty()) check_came_from_there();
    } else if (from_.empty()) {
      start_.origin.set_from_step_one(true);
    } else {
      fork();
    }
    return std::move(start_);
  }

 private:
  const Origin::Rollback& last_rollback() const { return start_.origin.rollback(); }

  Manifest manifest_at(const std::string& path) const {
    if (request_.damage.contains(path)) throw DamagedError("{}", request_.damage.at(path));
    return Reader(files_, path).manifest();
  }

  void choose(Source source, const std::string& path, Manifest manifest) {
    start_.source = source;
    start_.path = path;
    start_.manifest = std::move(manifest);
  }

  void choose_checkpoint(int64_t step) {
    const std::string& path = own_.at(step);
    refuse_if_dangling(path);
    Manifest manifest = manifest_at(path);
    refuse_if_misnamed(path, manifest);
    choose(Source::kOwnCheckpoint, path, std::move(manifest));
  }

  /// For a run without checkpoints: a step that it had saved after the chosen one, or else 0.
  int64_t later_saved_step(const RunDirectory& run) const {
    const int64_t saved = read_saved_step(files_, run);
    return saved > start_.manifest.progress().step() ? saved : 0;
  }

  void choose_own() {
    std::vector<std::string> causes;
    for (const auto& [step, path] : std::views::reverse(own_)) {
      try {
        choose_checkpoint(step);
        return;
      } catch (const DamagedError& error) {
        start_.skipped[path] = causes.emplace_back(error.what());
      }
    }
    if (!causes.empty()) {
      throw InputError("every checkpoint is damaged: {}. Restore one from a copy; or {}",
                       join(causes, "; "), kOrStartAgain);
    }

    // The checkpoints of a finished run may have been deleted to save space.
    if (const std::string model = current_version(files_, run_.model()); files_.exists(model)) {
      Manifest manifest = manifest_at(model);
      if (manifest.diverged_at_step() == 0) choose(Source::kOwnModel, model, std::move(manifest));
    }
    if (const int64_t saved = later_saved_step(run_); saved > 0) {
      throw InputError(
          "{} holds no checkpoint, though the run had saved step {} there. If its storage is away, "
          "bring that back, or restore a checkpoint from a copy; or {}",
          run_.checkpoints(), saved, kOrStartAgain);
    }
  }

  /// The step of the run's own checkpoint that --resume_from names, which may have been pruned.
  std::optional<int64_t> own_step_asked_for() const {
    if (from_.empty()) return std::nullopt;
    for (const std::string& path : {from_, resolved(from_)}) {
      const std::optional<int64_t> step = step_of_name(base_name(path));
      if (step && is_same_place(parent_path(path), run_.checkpoints())) return step;
    }
    for (const auto& [step, path] : own_) {
      if (is_same_place(from_, path)) return step;
    }
    return std::nullopt;
  }

  /// Whether the command has a different config from the one with which the run went on.
  bool asks_for_other_training() const {
    config::Job job = request_.job;
    config::inherit_settings(run_config(start_.manifest), job);
    return !config::changes_that_matter(run_config(start_.manifest), job).empty();
  }

  void obey_rollback(int64_t step) {
    if (start_.origin.has_rollback() && last_rollback().step() == step) {
      choose_own();
      const bool has_gone_on = start_.manifest.progress().step() > step;
      if (!has_gone_on || !asks_for_other_training()) {
        start_.is_past_rollback = has_gone_on;
        return;
      }
      start_.skipped.clear();
    }
    if (!own_.contains(step)) {
      throw InputError("cannot roll back to {}: the run has no such checkpoint; see `ckpt list {}`",
                       from_, run_.path());
    }
    choose_checkpoint(step);
    Origin::Rollback& rollback = *start_.origin.mutable_rollback();
    rollback.set_step(step);
    if (rollback.is_under_way()) return;
    do {
      rollback.set_number(rollback.number() + 1);
    } while (files_.exists(curves_folder(run_, rollback)));
    rollback.set_is_under_way(true);
  }

  bool has_checksum(const std::string& path, uint64_t checksum) const {
    try {
      return manifest_at(path).checksum() == checksum;
    } catch (const InputError&) {
      return false;
    }
  }

  bool repeats_the_fork() const {
    const Origin::Fork& fork = start_.origin.fork();
    return start_.origin.has_fork() &&
           (fork.argument() == from_ || is_same_place(fork.resolved(), from_));
  }

  /// Whether --resume_from leads to what the run started from, which has been moved or copied.
  bool leads_to_the_fork() const {
    if (!start_.origin.has_fork() || !files_.exists(from_)) return false;
    return std::ranges::any_of(locate(files_, from_), [&](const std::string& path) {
      return has_checksum(path, start_.origin.fork().checksum());
    });
  }

  Origin::Fork& record_fork() {
    Origin::Fork& fork = *start_.origin.mutable_fork();
    fork.set_argument(from_);
    fork.set_resolved(resolved(from_));
    return fork;
  }

  void fork() {
    // After a kill before the run's first save, the other run may have newer checkpoints.
    const Origin::Fork& before = start_.origin.fork();
    const std::string path =
        repeats_the_fork() && has_checksum(before.checkpoint(), before.checksum())
            ? before.checkpoint()
            : locate_newest(files_, from_);
    choose(Source::kOtherRun, path, manifest_at(path));
    if (start_.manifest.diverged_at_step() != 0) {
      throw InputError(
          "cannot resume from {}: it has only the weights that were left when its run diverged "
          "after step {}. Name a checkpoint, or start again without --resume_from",
          path, start_.manifest.diverged_at_step());
    }
    if (const RunDirectory other(from_); path == other.model() && later_saved_step(other) > 0) {
      throw InputError(
          "cannot resume from {}: it had saved step {}, but has no checkpoint now. If its storage "
          "is away, bring that back; to start from its older model, name {}",
          from_, later_saved_step(other), path);
    }
    Origin::Fork& fork = record_fork();
    fork.set_checkpoint(resolved(path));
    fork.set_checksum(start_.manifest.checksum());
  }

  /// The run goes on from where it is, which obeys --resume_from only if it has been obeyed before.
  void check_came_from_there() {
    for (const std::string& own : {run_.path(), run_.checkpoints(), start_.path}) {
      if (is_same_place(from_, own)) return;
    }
    if (start_.origin.start_case() != Origin::START_NOT_SET) {
      if (repeats_the_fork() || leads_to_the_fork()) return;
    } else if (const std::optional<bool> shown = logs_show_fork(files_, run_, from_);
               shown.value_or(true)) {
      if (!shown.has_value()) record_fork();
      return;
    }
    const std::string parent = start_.origin.fork().argument();
    throw InputError(
        "cannot obey --resume_from {}: {} holds a run that {}. To start from there, use another "
        "--run_dir; to go on with this run, leave the flag out; to roll it back, name one of its "
        "checkpoints",
        from_, run_.path(), parent.empty() ? "did not start from there" : "started from " + parent);
  }

  FileSystem& files_;
  const StartRequest& request_;
  const RunDirectory& run_;
  const std::string& from_;
  /// The run's checkpoints, but for those that a rollback is setting aside.
  std::map<int64_t, std::string> own_;
  Start start_;
};

/// Hosts may list a directory differently for a while, so one rank plans.
Start plan_together(Group& group, FileSystem& files, const StartRequest& request) {
  Start start;
  const std::string message = group.from_leader([&] {
    start = plan_start(files, request);
    return fmt::format("{:d}{:d}{}", static_cast<int>(start.source), start.is_past_rollback,
                       start.path);
  });
  start.source = static_cast<Source>(message[0] - '0');
  start.is_past_rollback = message[1] == '1';
  start.path = message.substr(2);
  const std::string manifest =
      group.from_leader([&] { return start.manifest.SerializeAsString(); });
  if (!group.is_leader()) start.manifest.ParseFromString(manifest);
  return start;
}

/// A model that the run had finished by `step` belongs to the past that is kept.
bool is_from_after(FileSystem& files, const std::string& model, int64_t step) {
  try {
    const Reader stored(files, model);
    return stored.manifest().progress().step() > step || stored.manifest().diverged_at_step() != 0;
  } catch (const DamagedError&) {
    return true;
  }
}

void roll_back(FileSystem& files, const RunDirectory& run, const Origin::Rollback& rollback,
               const std::function<void(const std::string&)>& copy_curves) {
  // Each stays in its directory, since checkpoints/ may be on another file system.
  const std::string suffix = suffix_of(rollback);
  copy_curves(curves_folder(run, rollback));
  for (const auto& [step, path] : Store(files, run).by_step()) {
    if (step > rollback.step()) set_aside(files, path, suffix);
  }
  if (files.exists(run.model()) && is_from_after(files, run.model(), rollback.step())) {
    set_aside(files, run.model(), suffix);
  }
  log::info("rolled back to step {}; what came later is kept as *{}", rollback.step(), suffix);
}

}  // namespace

Start plan_start(FileSystem& files, const StartRequest& request) {
  return Planner(files, request).plan();
}

Start load_start(Group& group, FileSystem& files, StartRequest request,
                 const std::function<void(const Start&)>& prepare,
                 const std::function<void(const Start&, const Reader&)>& load) {
  while (true) {
    Start start = plan_together(group, files, request);
    prepare(start);
    if (start.source == Source::kNothing) return start;
    const std::string cause = std::ranges::max(group.gather([&]() -> std::string {
      try {
        load(start, Reader(files, start.path));
        return "";
      } catch (const DamagedError& error) {
        return error.what();
      }
    }));
    if (cause.empty()) return start;
    request.damage[start.path] = cause;
  }
}

void start_up(FileSystem& files, const RunDirectory& run, const Start& start,
              const std::function<void(const std::string&)>& copy_curves) {
  take_over_checkpoints(files, run);
  for (const auto& [path, cause] : start.skipped) {
    log::warn("skipped a damaged checkpoint: {}", cause);
    set_aside(files, path, ".damaged");
  }
  Store(files, run).tidy();
  settle_replacement(files, run.model());
  if (start.source == Start::Source::kOwnCheckpoint) {
    write_saved_step(files, run, start.manifest.progress().step());
  }

  Origin origin = start.origin;
  write_origin(files, run, origin);
  if (!start.rolls_back()) return;
  roll_back(files, run, origin.rollback(), copy_curves);
  origin.mutable_rollback()->clear_is_under_way();
  write_origin(files, run, origin);
}

}  // namespace lockstep::checkpoint
