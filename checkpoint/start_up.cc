#include "checkpoint/start_up.h"

#include "base/log.h"
#include "checkpoint/directories.h"
#include "checkpoint/origin.h"
#include "checkpoint/ownership.h"
#include "checkpoint/store.h"

namespace lockstep::checkpoint {
namespace {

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
