#include "trainer/job/publishing.h"

#include "base/log.h"
#include "checkpoint/directories.h"
#include "checkpoint/writer.h"
#include "config/task.h"
#include "trainer/job/best_model.h"

namespace lockstep::job {
namespace {

using checkpoint::Manifest;

Metrics metrics_of(const Manifest& manifest) {
  return {manifest.metrics().begin(), manifest.metrics().end()};
}

std::optional<Manifest> sound_model_at(FileSystem& files, const std::string& path) {
  if (!files.exists(path)) return std::nullopt;
  try {
    const checkpoint::Reader stored(files, path);
    stored.verify();
    return stored.manifest();
  } catch (const checkpoint::DamagedError& error) {
    log::detail("{}", error.what());
    return std::nullopt;
  }
}

/// What to compare two models by. Empty unless they were scored on the same rows.
std::vector<std::string> common_criteria(const Manifest& old, const Manifest& fresh) {
  const uint64_t valid = fresh.data().valid_fingerprint();
  if (old.data().valid_fingerprint() != valid ||
      (valid == 0 && old.data().fingerprint() != fresh.data().fingerprint()))
    return {};
  std::vector<std::string> names = config::best_metrics(fresh.config());
  if (names.empty()) names = {"loss"};
  for (const std::string& name : names) {
    if (!old.metrics().contains(name) || !fresh.metrics().contains(name)) return {};
  }
  return names;
}

void write(FileSystem& files, const std::string& path, const FinalModel& model) {
  checkpoint::write_model(files, path, model.manifest, nn::HostState(model.weights).buffers(),
                          model.attachments);
}

}  // namespace

bool is_published(FileSystem& files, const std::string& path, const Manifest& manifest) {
  const std::optional<Manifest> stored = sound_model_at(files, path);
  return stored && stored->diverged_at_step() == 0 &&
         stored->progress().step() == manifest.progress().step() &&
         stored->metrics_step() == manifest.metrics_step() &&
         metrics_of(*stored) == metrics_of(manifest);
}

void publish(FileSystem& files, const std::string& path, const FinalModel& model) {
  if (const std::optional<Manifest> old = sound_model_at(files, path)) {
    const std::vector<std::string> criteria = common_criteria(*old, model.manifest);
    if (criteria.empty() || is_better(metrics_of(*old), metrics_of(model.manifest), criteria)) {
      log::info("the earlier model {}, and is kept as {}",
                criteria.empty() ? "was not scored on the same rows" : "scored better",
                checkpoint::set_aside(files, path, ".previous"));
    }
  }
  write(files, path, model);
}

int64_t publish_salvage(FileSystem& files, const std::string& path, const FinalModel& model) {
  if (const std::optional<Manifest> old = sound_model_at(files, path)) {
    const std::vector<std::string> criteria = common_criteria(*old, model.manifest);
    if (!is_better(metrics_of(model.manifest), metrics_of(*old), criteria))
      return old->metrics_step();
  }
  write(files, path, model);
  return model.manifest.metrics_step();
}

}  // namespace lockstep::job
