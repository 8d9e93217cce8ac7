#include "checkpoint/directories.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/file_system.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/reader.h"
#include "checkpoint/store.h"
#include "run/run_directory.h"

namespace lockstep::checkpoint {
namespace {

namespace fs = std::filesystem;

bool is_taken(FileSystem& files, const std::string& path) {
  return files.exists(path) || is_link(path);
}

bool is_real_directory(FileSystem& files, const std::string& path) {
  return files.kind(path) == FileSystem::Kind::kDirectory && !is_link(path);
}

void move(FileSystem& files, const std::string& from, const std::string& to) {
  files.rename(from, to);
  files.sync_directory(parent_path(to));
}

/// These can be told without a manifest, which scratch and damaged directories lack.
bool is_standard_name(std::string_view name) {
  return is_numbered_file(name) || name == kManifestFile || name == kModelFile ||
         name == "graph.pb" || name == kKeepFile || name == kUnauditedFile;
}

/// The names in `directory` that a save does not write.
std::vector<std::string> foreign_names(FileSystem& files, const std::string& directory) {
  std::vector<std::string> names = files.list(directory);
  std::erase_if(names, is_standard_name);
  if (names.empty()) return names;
  try {
    const Reader stored(files, directory);
    for (const Shard& listed : stored.manifest().attachment()) std::erase(names, listed.file());
  } catch (const InputError& error) {
    log::detail("{}", error.what());
  }
  return names;
}

bool holds_stored_files(FileSystem& files, const std::string& directory) {
  return files.kind(directory) == FileSystem::Kind::kDirectory &&
         std::ranges::any_of(files.list(directory), [](std::string_view name) {
           return name == kManifestFile || name.ends_with(".safetensors");
         });
}

}  // namespace

bool is_link(const std::string& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored);
}

bool is_same_place(const std::string& first, const std::string& second) {
  std::error_code ignored;
  return fs::equivalent(first, second, ignored) || resolved(first) == resolved(second);
}

void refuse_if_dangling(const std::string& path) {
  std::error_code ignored;
  if (!is_link(path) || fs::status(path, ignored).type() != fs::file_type::not_found) return;
  throw InputError(
      "{} is a link to {}, which is not there. Bring that storage back, or if it is gone for good, "
      "remove the link",
      path, fs::read_symlink(path, ignored).string());
}

std::string free_name(FileSystem& files, const std::string& path, std::string_view suffix) {
  std::string name = path + std::string(suffix);
  for (int n = 2; is_taken(files, name); ++n) name = fmt::format("{}.{}{}", path, n, suffix);
  return name;
}

std::string set_aside(FileSystem& files, const std::string& path, std::string_view suffix) {
  std::string target = free_name(files, path, suffix);
  move(files, path, target);
  return target;
}

bool is_untouched(FileSystem& files, const std::string& path) {
  return is_real_directory(files, path) && foreign_names(files, path).empty();
}

void remove_scratch(FileSystem& files, const std::string& path) {
  if (!is_taken(files, path)) return;
  if (is_real_directory(files, path)) {
    const std::vector<std::string> foreign = foreign_names(files, path);
    for (const std::string& name : files.list(path)) {
      if (std::ranges::count(foreign, name) == 0) files.remove(join_path(path, name));
    }
    if (foreign.empty()) {
      files.remove(path);
      return;
    }
  }
  log::info("{} has files that no save wrote, and is kept as {}", path,
            set_aside(files, path, ".kept"));
}

void discard_stored(FileSystem& files, const std::string& path) {
  // On NFS, a directory outlasts its removal while one of its files is open.
  std::string doomed = fmt::format("{}.old{}", path, kScratchSuffix);
  remove_scratch(files, doomed);
  for (int n = 2; files.exists(doomed); ++n) {
    doomed = fmt::format("{}.old{}{}", path, n, kScratchSuffix);
    remove_scratch(files, doomed);
  }
  if (!files.exists(path)) return;
  move(files, path, doomed);
  remove_scratch(files, doomed);
}

void replace_directory(FileSystem& files, const std::string& path, const std::string& replacement) {
  settle_replacement(files, path);
  if (is_taken(files, path)) move(files, path, path + std::string(kReplacedSuffix));
  move(files, replacement, path);
  settle_replacement(files, path);
}

std::string current_version(FileSystem& files, const std::string& path) {
  const std::string old = path + std::string(kReplacedSuffix);
  return !is_taken(files, path) && files.exists(old) ? old : path;
}

void settle_replacement(FileSystem& files, const std::string& path) {
  const std::string old = path + std::string(kReplacedSuffix);
  if (!is_taken(files, old) || (is_taken(files, path) && is_untouched(files, old))) {
    discard_stored(files, old);
  } else if (!is_taken(files, path)) {
    move(files, old, path);
  } else {
    const std::string kept = free_name(files, path, ".previous");
    move(files, old, kept);
    log::info("the earlier {} was a link or had files added, and is kept as {}", path, kept);
  }
}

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
