#include "trainer/job/preparation.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/privacy.h"
#include "base/process.h"
#include "checkpoint/locate.h"
#include "trainer/data/formats/file_names.h"

namespace lockstep::job {
namespace {

using Paths = std::vector<std::string>;

void make_cache_dir(const config::LoadedJob& config) {
  try {
    local_file_system().make_directories(config.job.data().cache_dir());
  } catch (const RuntimeError& error) {
    throw config.origins.error("data.cache_dir", error.what());
  }
}

// What these two cannot find is not read either. If the job needs it, it says so later.

Paths data_files(const config::Data& settings) {
  Paths files;
  for (const std::string& path : {settings.train(), settings.valid()}) {
    try {
      if (!path.empty()) std::ranges::copy(data::part_files(path), std::back_inserter(files));
    } catch (const InputError&) {
      continue;
    }
  }
  return files;
}

std::string newest_checkpoint(const std::string& path) {
  try {
    return path.empty() ? "" : checkpoint::locate(local_file_system(), path).back();
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

void check_ranks_agree(comm::World& world, const config::Job& job, const data::Summary& summary) {
  config::Job without_paths = job;
  without_paths.mutable_data()->clear_train();
  without_paths.mutable_data()->clear_valid();
  without_paths.mutable_data()->clear_cache_dir();
  for (const auto& [what, content] : {std::pair{"another build of Lockstep", build_id()},
                                      {"another config", without_paths.SerializeAsString()},
                                      {"other data", summary.SerializeAsString()}}) {
    const std::vector<std::string> hashes = world.exchange(std::to_string(hash(content)));
    for (int rank = 1; rank < world.size(); ++rank) {
      if (hashes[rank] == hashes[0]) continue;
      throw SharedError(InputError("rank {} on {} has {} than rank 0 on {}", rank,
                                   world.hosts()[rank], what, world.hosts()[0]));
    }
  }
}

void keep_outputs_private(const config::Invocation& invocation) {
  const config::Data& settings = invocation.config.job.data();
  // First, since other users may share the folder itself.
  if (settings.has_cache_dir()) make_cache_dir(invocation.config);
  const RunDirectory run(invocation.options.run_dir);
  // Any folder of a run may be a link to other storage.
  Paths places = {run.path(), run.checkpoints(), run.logs(), run.tensorboard()};
  keep_as_private_as({run.status(), run.model(), newest_checkpoint(run.checkpoints())},
                     {run.path()});
  keep_as_private_as({newest_checkpoint(invocation.options.resume_from)}, places);
  places.push_back(settings.has_cache_dir() ? settings.cache_dir() : run.cache());
  places.push_back(invocation.options.graph.dump_directory);
  keep_as_private_as(data_files(settings), places);
}

void withhold_earlier_outputs(const RunDirectory& run) {
  if (withheld_permissions() == 0) return;
  FileSystem& files = local_file_system();
  for (const std::string& path : run.own_entries(files)) withhold(path);
  // What was set aside has a suffix, and checkpoints may be behind a link, among other things.
  for (const std::string& stem : {run.model() + '.', join_path(run.path(), "curves."),
                                  join_path(run.checkpoints(), "step-")}) {
    const std::string folder = parent_path(stem);
    if (files.kind(folder) != FileSystem::Kind::kDirectory) continue;
    for (const std::string& name : files.list(folder)) {
      const std::string path = join_path(folder, name);
      if (name.starts_with(base_name(stem)) && files.kind(path) == FileSystem::Kind::kDirectory)
        withhold(path);
    }
  }
}

data::Cache cache_of(const config::LoadedJob& config, const std::string& fallback) {
  const config::Data& settings = config.job.data();
  if (!settings.has_cache_dir()) return data::Cache(fallback);
  make_cache_dir(config);
  const std::string& shared = settings.cache_dir();
  const bool needs_own_folder = (withheld_permissions() & S_IRGRP) != 0 &&
                                ::access(shared.c_str(), W_OK) == 0 &&
                                is_more_private(data_files(settings), {shared});
  return needs_own_folder ? data::Cache(shared).private_part() : data::Cache(shared);
}

}  // namespace lockstep::job
