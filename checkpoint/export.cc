#include "checkpoint/export.h"

#include <algorithm>

#include "base/file_system.h"
#include "base/text.h"
#include "checkpoint/directories.h"
#include "checkpoint/draft.h"
#include "checkpoint/lazy_average.h"
#include "checkpoint/store.h"

namespace lockstep::checkpoint {
namespace {

template <class T>
std::span<T> values_of(const Buffer& buffer) {
  return {reinterpret_cast<T*>(buffer.bytes.data()), buffer.bytes.size() / sizeof(T)};
}

void replace_by_average(const Reader& stored, const Buffer& weight) {
  const std::string key = std::string(kAveragePrefix) + weight.key;
  const std::string step_key = key + std::string(kAverageStepSuffix);
  if (stored.find(step_key) == nullptr) return;

  const std::span<float> weights = values_of<float>(weight);
  std::vector<char> average_bytes(weight.bytes.size());
  const int64_t rows = weight.shape.empty() ? 1 : weight.shape[0];
  std::vector<char> step_bytes(rows * sizeof(int64_t));
  const std::vector<Buffer> parts = {{"", key, DType::kF32, weight.shape, average_bytes},
                                     {"", step_key, DType::kI64, {rows}, step_bytes}};
  stored.restore(parts);

  const config::Optimizer& settings = stored.manifest().config().optimizer();
  for (int64_t row = 0; row < rows; ++row) {
    const float share =
        share_left(settings.ema_decay(), settings.ema_debias(), values_of<int64_t>(parts[1])[row],
                   stored.manifest().progress().step());
    const int64_t width = std::ssize(weights) / rows;
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      weights[i] = caught_up(values_of<float>(parts[0])[i], weights[i], share);
    }
  }
}

void check_target(FileSystem& files, const std::string& target) {
  refuse_if_dangling(target);
  if (files.exists(current_version(files, target)) &&
      (files.kind(target) != FileSystem::Kind::kDirectory || !files.list(target).empty())) {
    throw InputError("{} already exists; export to a new directory", target);
  }
  const std::string place = resolved(target);
  const RunDirectory run(parent_path(place));
  const bool is_run = files.exists(run.status()) || !Store(files, run).list().empty();
  const bool is_among_checkpoints = !Store(files, run.path()).list().empty();
  if ((is_run && (place == run.model() || place == run.checkpoints())) ||
      (is_among_checkpoints && step_of_name(base_name(place)))) {
    throw InputError("a run writes to {}, and would replace the export; choose another name",
                     target);
  }
}

}  // namespace

Manifest manifest_of_model(Manifest checkpoint) {
  Manifest model = std::move(checkpoint);
  if (model.has_best()) {
    *model.mutable_metrics() = model.best().metrics();
    *model.mutable_threshold() = model.best().threshold();
    model.set_metrics_step(model.best().step());
  } else if (model.metrics_step() != model.progress().step()) {
    model.clear_metrics();
    model.set_metrics_step(model.progress().step());
  }
  if (model.best().has_config()) {
    *model.mutable_run_config() = model.config();
    *model.mutable_config() = model.best().config();
    model.mutable_best()->clear_config();
  }
  model.clear_trained_rows();
  model.clear_stability();
  model.clear_recent_point();
  return model;
}

Manifest manifest_of_export(const Reader& stored) {
  return stored.is_model() ? stored.manifest() : manifest_of_model(stored.manifest());
}

LoadedTensors weights_of_export(const Reader& stored) {
  LoadedTensors weights;
  if (stored.has_best_apart()) {
    weights = stored.load([](const std::string& key) { return key.starts_with(kBestPrefix); });
    for (Buffer& weight : weights.buffers) weight.key.erase(0, kBestPrefix.size());
  } else {
    weights = stored.load(is_model_key);
    for (const Buffer& weight : weights.buffers) replace_by_average(stored, weight);
  }
  return weights;
}

Manifest export_model(FileSystem& files, const Reader& stored, const std::string& path) {
  Manifest manifest = manifest_of_export(stored);
  const LoadedTensors weights = weights_of_export(stored);
  write_model(files, path, manifest, weights.buffers, stored.attachments());
  return manifest;
}

void fill_new_directory(FileSystem& files, const std::string& target, std::string_view last,
                        const std::function<void(const std::string& path)>& write) {
  check_target(files, target);
  if (!files.exists(target)) {
    const std::string path = resolved(target);
    files.make_directories(parent_path(path));
    write(path);
    return;
  }
  // It may be a mount point or someone's working directory, so it is filled and not replaced.
  const std::string inside = join_path(target, "model");
  write(inside);
  std::vector<std::string> names = files.list(inside);
  std::ranges::stable_partition(names, [&](const auto& name) { return name != last; });
  for (const std::string& name : names) {
    files.rename(join_path(inside, name), join_path(target, name));
  }
  files.remove(inside);
  files.sync_directory(target);
}

Manifest export_to_new_directory(FileSystem& files, const Reader& stored,
                                 const std::string& target) {
  Manifest manifest;
  fill_new_directory(files, target, kManifestFile, [&](const std::string& path) {
    manifest = export_model(files, stored, path);
  });
  return manifest;
}

}  // namespace lockstep::checkpoint
