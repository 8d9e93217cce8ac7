#include "checkpoint/export.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/file_system.h"
#include "base/text.h"
#include "checkpoint/directories.h"
#include "checkpoint/draft.h"
#include "checkpoint/lazy_average.h"
#include "checkpoint/store.h"
#include "checkpoint/tensor_reader.h"

namespace lockstep::checkpoint {
namespace {

/// `weight` as it is, unless it has a lazy average. Then it reads that, brought up to date.
Buffer averaged(const Reader& stored, const TensorReader& tensors, Buffer weight) {
  const std::string key = std::string(kAveragePrefix) + weight.key;
  const std::string step_key = key + std::string(kAverageStepSuffix);
  if (stored.find(step_key) == nullptr || weight.dtype != DType::kF32) return weight;
  tensors.check_has({"", key, DType::kF32, weight.shape});
  tensors.check_has({"", step_key, DType::kI64, {weight.rows()}});

  weight.read = [last = weight, average = tensors.stream(key), steps = tensors.stream(step_key),
                 settings = stored.manifest().config().optimizer(),
                 step = stored.manifest().progress().step()](Range rows, char* to) {
    const size_t width = last.row_bytes() / sizeof(float);
    std::vector<float> weights(rows.size() * width);
    std::vector<float> averages(weights.size());
    std::vector<int64_t> row_steps(rows.size());
    last.read(rows, reinterpret_cast<char*>(weights.data()));
    average.read(rows, reinterpret_cast<char*>(averages.data()));
    steps.read(rows, reinterpret_cast<char*>(row_steps.data()));
    for (size_t row = 0; row < row_steps.size(); ++row) {
      const float share =
          share_left(settings.ema_decay(), settings.ema_debias(), row_steps[row], step);
      for (size_t i = row * width; i < (row + 1) * width; ++i)
        weights[i] = caught_up(averages[i], weights[i], share);
    }
    std::ranges::copy(bytes_of(weights), to);
  };
  return weight;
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

std::vector<Buffer> weights_of_export(const Reader& stored) {
  const TensorReader tensors(stored);
  const bool takes_best = stored.has_best_apart();
  std::vector<Buffer> weights;
  for (const StoredTensor& tensor : stored.manifest().tensor()) {
    const std::string& key = tensor.key();
    if (takes_best ? !key.starts_with(kBestPrefix) : !is_model_key(key)) continue;
    tensors.verify(key);
    if (takes_best) {
      weights.emplace_back(tensors.stream(key)).key.erase(0, kBestPrefix.size());
    } else {
      weights.push_back(averaged(stored, tensors, tensors.stream(key)));
    }
  }
  return weights;
}

Manifest export_model(FileSystem& files, const Reader& stored, const std::string& path) {
  Manifest manifest = manifest_of_export(stored);
  write_model(files, path, manifest, weights_of_export(stored), stored.attachments());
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
