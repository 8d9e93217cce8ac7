#include "checkpoint/store.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "checkpoint/directories.h"
#include "checkpoint/origin.h"
#include "run/progress.h"

namespace lockstep::checkpoint {
namespace {

constexpr std::string_view kStepPrefix = "step-";
constexpr std::string_view kRescueInfix = ".rescue";

std::string without_suffix(const std::string& name, std::string_view suffix) {
  return name.ends_with(suffix) ? name.substr(0, name.size() - suffix.size()) : name;
}

/// Such as step-000000200.tmp and step-000000200.old2.tmp.
bool is_scratch_name(const std::string& name) {
  const size_t dot = name.find('.');
  if (!name.ends_with(kScratchSuffix) || !step_of_name(name.substr(0, dot))) return false;
  const std::string_view rest = std::string_view(name).substr(dot);
  return rest == kScratchSuffix || rest.starts_with(".old") || rest.starts_with(kRescueInfix) ||
         rest.starts_with(kReplacedSuffix);
}

bool is_kept_for_good(FileSystem& files, const std::string& path) {
  return files.exists(join_path(path, kKeepFile));
}

bool is_unaudited(FileSystem& files, const std::string& path) {
  return files.exists(join_path(path, kUnauditedFile));
}

/// Whether the directory is something else than a checkpoint of `step`, sound or damaged.
bool is_misnamed(FileSystem& files, const std::string& path, int64_t step) {
  try {
    return Reader(files, path).manifest().progress().step() != step;
  } catch (const DamagedError&) {
    return false;
  } catch (const InputError&) {
    return true;
  }
}

}  // namespace

std::string name_of_step(int64_t step) { return fmt::format("{}{:09}", kStepPrefix, step); }

std::optional<int64_t> step_of_name(std::string_view name) {
  if (!name.starts_with(kStepPrefix)) return std::nullopt;
  const std::optional<int64_t> step = parse_integer(name.substr(kStepPrefix.size()));
  return step && name == name_of_step(*step) ? step : std::nullopt;
}

void keep_for_good(FileSystem& files, const std::string& path) {
  if (is_kept_for_good(files, path)) return;
  files.write_synced(join_path(path, kKeepFile), "");
  files.sync_directory(path);
}

std::map<int64_t, std::string> Store::by_step() const {
  std::map<int64_t, std::string> paths;
  if (files_->kind(directory_) != FileSystem::Kind::kDirectory) return paths;
  for (const std::string& name : files_->list(directory_)) {
    // The names are sorted, so a checkpoint comes before the one that it has replaced.
    if (const auto step = step_of_name(without_suffix(name, kReplacedSuffix))) {
      paths.emplace(*step, join_path(directory_, name));
    }
  }
  return paths;
}

std::vector<std::string> Store::list() const {
  std::vector<std::string> paths;
  for (const auto& [step, path] : by_step()) paths.push_back(path);
  return paths;
}

void Store::begin_save(Group& group, Content content, Retention retention,
                       std::function<void()> before_commit) {
  finish_save(group);
  begin_draft(group, std::move(content), retention, std::move(before_commit), kScratchSuffix);
}

void Store::save_alone(int rank, Content content, Retention retention) {
  begin_draft(
      solo_group(), std::move(content), retention, [] {},
      fmt::format("{}{}{}", kRescueInfix, rank, kScratchSuffix));
  finish_save(solo_group());
}

void Store::begin_draft(Group& group, Content content, Retention retention,
                        std::function<void()> before_commit, std::string_view scratch_suffix) {
  const int64_t step = content.manifest.progress().step();
  Draft draft(*files_, group, path_of(step), scratch_suffix, std::move(content.manifest),
              content.buffers, std::move(content.attachments), shard_bytes_);
  group.together([&] {
    if (content.fetch.copy) draft.snapshot(content.fetch, snapshot_memory_);
    if (!group.is_leader()) return;
    files_->make_directories(directory_);
    draft.start();
  });
  save_ = std::make_unique<Save>(
      Save{std::move(draft), step, retention, std::move(before_commit), content.is_unaudited});
  save_->stage = std::async(std::launch::async, &Draft::write_shards, &save_->draft);
}

void Store::expect_save(const Group& group, size_t common_bytes, size_t own_bytes) {
  snapshot_memory_.prepare(own_bytes +
                           std::min(common_bytes, common_bytes / group.size() + shard_bytes_));
}

void Store::advance_save(Group& group) {
  if (!save_) return;
  const bool is_ready =
      save_->stage.wait_for(std::chrono::seconds(0)) != std::future_status::timeout;
  if (std::ranges::count(group.exchange(is_ready ? "ready" : ""), "") == 0) end_stage(group);
}

void Store::finish_save(Group& group) {
  while (save_) end_stage(group);
}

void Store::save(Group& group, const Manifest& manifest, const std::vector<Buffer>& buffers,
                 Retention retention, const Attachments& attachments) {
  begin_save(group, {manifest, buffers, attachments}, retention);
  finish_save(group);
}

void Store::end_stage(Group& group) {
  std::unique_ptr<Save> save = std::move(save_);
  std::vector<std::string> receipts;
  try {
    receipts = group.gather([&] { return save->stage.get(); });
  } catch (const SharedError&) {
    if (group.is_leader()) save->draft.abandon();
    throw;
  }
  if (save->is_committing) {
    progress::note_checkpoint(save->step);
    return;
  }
  save->is_committing = true;
  const bool is_leader = group.is_leader();
  save->stage = std::async(is_leader ? std::launch::async : std::launch::deferred,
                           [this, is_leader, &pending = *save, receipts] {
                             if (is_leader) commit(pending, receipts);
                             return std::string();
                           });
  save_ = std::move(save);
}

void Store::commit(Save& save, const std::vector<std::string>& receipts) {
  save.before_commit();
  if (save.retention.marks(save.step) || is_kept_for_good(*files_, path_of(save.step))) {
    keep_for_good(*files_, save.draft.scratch());
  }
  const std::string path = path_of(save.step);
  const bool replaces_audited = files_->exists(path) && !is_unaudited(*files_, path);
  if (save.is_unaudited && !replaces_audited)
    files_->write_synced(join_path(save.draft.scratch(), kUnauditedFile), "");
  save.draft.commit(receipts);
  progress::note_checkpoint(save.step);
  if (run_) write_saved_step(*files_, *run_, save.step);
  prune(save.step, save.retention);
}

void Store::prune(int64_t newest, Retention retention) {
  const std::map<int64_t, std::string> paths = by_step();
  int kept = 0;
  bool has_audited = false;
  for (const auto& [step, path] : std::views::reverse(paths)) {
    if (step > newest) continue;
    const bool is_last_audited = !has_audited && !is_unaudited(*files_, path);
    has_audited |= is_last_audited;
    if (is_kept_for_good(*files_, path) || !is_untouched(*files_, path)) continue;
    if (retention.marks(step)) {
      keep_for_good(*files_, path);
    } else if (kept < retention.keep) {
      ++kept;
    } else if (!is_last_audited && !is_misnamed(*files_, path, step)) {
      discard_stored(*files_, path);
    }
  }
}

void Store::mark_as_audited(int64_t step) {
  if (is_unaudited(*files_, path_of(step)))
    files_->remove(join_path(path_of(step), kUnauditedFile));
}

int64_t Store::set_aside_unaudited() {
  std::map<int64_t, std::string> doubtful = by_step();
  int64_t audited = 0;
  for (const auto& [step, path] : doubtful) {
    if (!is_unaudited(*files_, path)) audited = step;
  }
  doubtful.erase(doubtful.begin(), doubtful.upper_bound(audited));
  // First, or a start would take them for missing.
  if (run_) write_saved_step(*files_, *run_, audited);
  for (const auto& [step, path] : std::views::reverse(doubtful))
    set_aside(*files_, path, ".unaudited");
  return audited;
}

void Store::tidy() {
  if (files_->kind(directory_) != FileSystem::Kind::kDirectory) return;
  for (const std::string& name : files_->list(directory_)) {
    if (is_scratch_name(name)) {
      remove_scratch(*files_, join_path(directory_, name));
    } else if (name.ends_with(kReplacedSuffix)) {
      const std::optional<int64_t> step = step_of_name(without_suffix(name, kReplacedSuffix));
      if (step) settle_replacement(*files_, path_of(*step));
    }
  }
}

}  // namespace lockstep::checkpoint
