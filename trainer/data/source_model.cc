#include "trainer/data/source_model.h"

#include <filesystem>

#include "base/log.h"
#include "checkpoint/directories.h"
#include "checkpoint/export.h"
#include "checkpoint/huggingface/folder.h"
#include "run/run_directory.h"
#include "trainer/data/summary.h"

namespace lockstep::data {
namespace {

checkpoint::Reader newest_in(const std::string& path) {
  return {local_file_system(), checkpoint::locate(local_file_system(), path).back()};
}

/// A run that has diverged has sound weights in its model alone.
checkpoint::Reader model_unless_outdated(const checkpoint::Reader& newest,
                                         const std::string& model) {
  if (!local_file_system().exists(model)) return newest;
  const checkpoint::Reader stored(local_file_system(), model);
  return stored.manifest().progress().step() >= newest.manifest().progress().step() ? stored
                                                                                    : newest;
}

/// A model holds no trace of its rows, but it may still lie in its run, beside the checkpoints.
void add_rows_of_run(const std::string& model, checkpoint::Manifest& manifest) {
  try {
    const checkpoint::Reader beside =
        newest_in(std::filesystem::path(resolved(model)).parent_path());
    if (beside.manifest().data().fingerprint() != manifest.data().fingerprint()) return;
    *manifest.mutable_trained_rows() = beside.manifest().trained_rows();
  } catch (const Error& error) {
    log::detail("{}", error.what());
  }
}

}  // namespace

SourceModel SourceModel::open(const std::string& path) {
  if (huggingface::is_model_folder(path)) {
    throw InputError(
        "{} is a Hugging Face folder, which a transformer takes as `pretrained`, and init as "
        "--pretrained",
        path);
  }
  const checkpoint::Reader newest = newest_in(path);
  const checkpoint::Reader stored = model_unless_outdated(newest, RunDirectory(path).model());
  checkpoint::Manifest manifest = checkpoint::manifest_of_export(stored);
  if (manifest.config().model().layer().empty() ||
      !is_summary_for(manifest.config(), manifest.data())) {
    throw InputError("{} was not trained from a config", stored.path());
  }
  *manifest.mutable_trained_rows() = newest.manifest().trained_rows();
  if (manifest.trained_rows().empty()) add_rows_of_run(stored.path(), manifest);
  return {stored, std::move(manifest)};
}

}  // namespace lockstep::data
