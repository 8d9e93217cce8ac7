#include "checkpoint/store.h"

#include <algorithm>
#include <map>

#include "base/log.h"
#include "base/text.h"

namespace lockstep::checkpoint {
namespace {

constexpr std::string_view kStepPrefix = "step-";

std::string name_of_step(int64_t step) { return fmt::format("{}{:09}", kStepPrefix, step); }

}  // namespace

std::vector<std::string> Store::list() const {
  if (!files_->exists(directory_)) return {};
  std::map<int64_t, std::string> by_step;
  for (const std::string& name : files_->list(directory_)) {
    if (!name.starts_with(kStepPrefix)) continue;
    const std::optional<int64_t> step = parse_integer(name.substr(kStepPrefix.size()));
    if (step && name == name_of_step(*step)) by_step[*step] = join_path(directory_, name);
  }
  std::vector<std::string> paths;
  paths.reserve(by_step.size());
  for (const auto& [step, path] : by_step) paths.push_back(path);
  return paths;
}

void Store::save(Group& group, const Manifest& manifest, const std::vector<Buffer>& buffers,
                 int keep, const Attachments& attachments) {
  group.on_leader([&] { files_->make_directories(directory_); });
  write_checkpoint(*files_, group, join_path(directory_, name_of_step(manifest.progress().step())),
                   manifest, buffers, attachments, shard_bytes_);
  group.on_leader([&] {
    const std::vector<std::string> paths = list();
    for (int64_t i = 0; i + keep < std::ssize(paths); ++i) discard_directory(*files_, paths[i]);
  });
}

bool Store::load_newest(Group& group, const std::function<void(const Reader&)>& load) {
  std::vector<std::string> candidates = split_list(group.from_leader([&] {
    std::string names;
    for (const std::string& path : list()) names += base_name(path) + ',';
    return names;
  }));
  std::vector<std::string> damaged;
  std::vector<std::string> causes;
  for (; !candidates.empty(); candidates.pop_back()) {
    const std::string path = join_path(directory_, candidates.back());
    const std::string cause = std::ranges::max(group.gather([&]() -> std::string {
      try {
        load(Reader(*files_, path));
        return "";
      } catch (const DamagedError& error) {
        return error.what();
      }
    }));
    if (cause.empty()) break;
    damaged.push_back(path);
    causes.push_back(cause);
  }
  if (candidates.empty() && !damaged.empty()) {
    throw SharedError(InputError(
        "every checkpoint is damaged: {}. Restore one from a copy, or move {} away to start again",
        join(causes, "; "), directory_));
  }
  for (const std::string& cause : causes) log::warn("skipped a damaged checkpoint: {}", cause);
  group.on_leader([&] {
    for (const std::string& path : damaged) set_aside(*files_, path, ".damaged");
    remove_scratch();
  });
  return !candidates.empty();
}

void Store::remove_scratch() {
  if (!files_->exists(directory_)) return;
  for (const std::string& name : files_->list(directory_)) {
    if (name.starts_with(kStepPrefix) && name.ends_with(kScratchSuffix)) {
      files_->remove_all(join_path(directory_, name));
    }
  }
}

}  // namespace lockstep::checkpoint
