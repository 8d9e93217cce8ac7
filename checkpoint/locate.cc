#include "checkpoint/locate.h"

#include <algorithm>

#include "base/run_directory.h"
#include "checkpoint/store.h"

namespace lockstep::checkpoint {

std::vector<std::string> locate(FileSystem& files, const std::string& path) {
  const auto is_stored_file = [](std::string_view name) {
    return name == kManifestFile || name.ends_with(".safetensors");
  };
  if (!files.exists(path)) throw InputError("{} does not exist", path);
  if (files.kind(path) != FileSystem::Kind::kDirectory) {
    throw InputError("{} is a file; name the directory of a run, a checkpoint or a model", path);
  }
  for (const std::string& directory : {RunDirectory(path).checkpoints(), path}) {
    std::vector<std::string> found = Store(files, directory).list();
    if (!found.empty()) return found;
  }
  if (std::ranges::any_of(files.list(path), is_stored_file)) return {path};
  throw InputError("{} holds no checkpoint or model", path);
}

}  // namespace lockstep::checkpoint
