#include "checkpoint/locate.h"

#include <algorithm>

#include "base/run_directory.h"
#include "checkpoint/directories.h"
#include "checkpoint/links.h"
#include "checkpoint/store.h"

namespace lockstep::checkpoint {
namespace {

bool holds_stored_files(FileSystem& files, const std::string& directory) {
  return files.kind(directory) == FileSystem::Kind::kDirectory &&
         std::ranges::any_of(files.list(directory), [](std::string_view name) {
           return name == kManifestFile || name.ends_with(".safetensors");
         });
}

}  // namespace

std::optional<std::string> locate_model_of_run(FileSystem& files, const std::string& run) {
  std::string model = current_version(files, RunDirectory(run).model());
  if (!holds_stored_files(files, model)) return std::nullopt;
  return model;
}

std::vector<std::string> locate(FileSystem& files, const std::string& given) {
  const std::string path = current_version(files, given);
  const RunDirectory run(path);
  refuse_if_dangling(path);
  if (!files.exists(path)) throw InputError("{} does not exist", path);
  if (files.kind(path) != FileSystem::Kind::kDirectory) {
    throw InputError("{} is a file; name the directory of a run, a checkpoint or a model", path);
  }
  if (files.exists(join_path(path, kManifestFile))) return {path};
  refuse_if_dangling(run.checkpoints());
  for (const std::string& directory : {run.checkpoints(), path}) {
    std::vector<std::string> found = Store(files, directory).list();
    if (!found.empty()) return found;
  }
  if (const auto model = locate_model_of_run(files, path)) return {*model};
  if (holds_stored_files(files, path)) return {path};
  refuse_if_dangling(run.model());
  throw InputError("{} holds no checkpoint or model", path);
}

std::string locate_newest(FileSystem& files, const std::string& given) {
  std::string newest = locate(files, given).back();
  if (newest != given) refuse_if_misnamed(newest, Reader(files, newest).manifest());
  return newest;
}

void refuse_if_misnamed(const std::string& path, const Manifest& manifest) {
  const int64_t held = manifest.progress().step();
  if (step_of_name(base_name(path)).value_or(held) == held) return;
  throw InputError("{} holds step {}. Rename it to {}, or move it out of {}", path, held,
                   name_of_step(held), parent_path(path));
}

}  // namespace lockstep::checkpoint
