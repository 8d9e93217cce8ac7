#include "trainer/infer/trained_model.h"

#include <thread>

#include "base/log.h"
#include "base/text.h"
#include "checkpoint/directories.h"
#include "checkpoint/huggingface/folder.h"
#include "checkpoint/huggingface/pretrained.h"
#include "config/tokens.h"
#include "config/validate.h"
#include "run/run_directory.h"
#include "run/run_status.h"
#include "trainer/compile/executable.h"
#include "trainer/compile/passes.h"
#include "trainer/data/formats/byte_reader.h"
#include "trainer/data/stream_codec.h"
#include "trainer/model/inference_graph.h"
#include "trainer/model/mapped_tables.h"
#include "trainer/model/objective.h"
#include "trainer/model/pretrained.h"

namespace lockstep::job {
namespace {

/// A run that goes on for more epochs keeps its earlier model until it finishes again.
void warn_if_outdated(FileSystem& files, const checkpoint::Reader& model) {
  const RunDirectory run(parent_path(model.path()));
  const std::optional<RunStatus> status = read_status(files, run.status());
  const int64_t step = model.manifest().progress().step();
  if (base_name(model.path()) != base_name(run.model()) || !status || status->step <= step) return;
  log::warn(
      "this model is the result as of step {}, and its run has gone on to step {}; `ckpt export` "
      "makes a model of the newest checkpoint",
      step, status->step);
}

/// Differs once the model at `path` has come, gone or been written to.
std::vector<std::optional<data::FileStamp>> version_of(const std::string& path) {
  std::vector<std::optional<data::FileStamp>> stamps;
  for (const std::string& directory : {path, RunDirectory(path).model()}) {
    for (const std::string_view file : {checkpoint::kManifestFile, checkpoint::kModelFile}) {
      stamps.push_back(data::FileStamp::of(join_path(directory, file)));
    }
  }
  return stamps;
}

checkpoint::Reader open_model(const std::string& path) {
  FileSystem& files = local_file_system();
  for (const std::string& named : {path, RunDirectory(path).model()}) {
    const std::string directory = checkpoint::current_version(files, named);
    if (!files.exists(join_path(directory, checkpoint::kModelFile))) continue;
    checkpoint::Reader model(files, directory);
    warn_if_outdated(files, model);
    return model;
  }
  const std::string advice = huggingface::advice_on_hub_name(path);
  throw InputError(
      "{} is not a model directory. A run writes one when it finishes, and `ckpt export` "
      "makes one of a checkpoint{}{}",
      path, advice.empty() ? "" : ". ", advice);
}

Predictor make_predictor(const std::string& path, const checkpoint::Manifest& manifest,
                         compile::Program program, Device device) {
  const config::Job& job = manifest.config();
  const data::Summary& summary = manifest.data();
  config::validate(job, config::Origins(path));
  if (!data::is_summary_for(job, summary) || program.outputs.empty() ||
      (!manifest.threshold().empty() && manifest.threshold_size() != summary.label_size()) ||
      program.outputs[0].width() != output_width(config::task_of(job), summary) ||
      program.outputs.size() + job.data().feature_size() != program.inputs.size() + 1) {
    throw checkpoint::DamagedError(
        "the config, the labels and the graph of {} do not belong together", path);
  }
  Predictor model{.carried_widths = carried_widths_of(program, job.data().feature_size()),
                  .device = device,
                  .context = context_of(job),
                  .long_batch = long_batch_of(job)};
  const auto graph =
      std::make_shared<compile::Executable>(compile::run_default_passes(std::move(program)));
  model.function = [graph](const Tensors& inputs) { return graph->run(inputs); };
  return model;
}

}  // namespace

TrainedModel TrainedModel::load(const std::string& path, Device device) {
  if (huggingface::is_model_folder(path)) {
    const checkpoint::Manifest manifest = huggingface::manifest_of_language_model(path);
    return {path, manifest, pretrained_inference_graph(manifest, device), device};
  }
  constexpr int kMostTries = 20;
  for (int tries = 0; tries < kMostTries; ++tries) {
    const auto version = version_of(path);
    try {
      const checkpoint::Reader stored = open_model(path);
      return {stored.path(), stored.manifest(),
              load_inference_graph(stored, device, room_for_tables(device)), device};
    } catch (const Error&) {
      // Between the old model and the new there may be a moment with none.
      if (version_of(path) == version) std::this_thread::sleep_for(std::chrono::milliseconds(200));
      if (version_of(path) == version) throw;
    }
  }
  throw RuntimeError("{} kept changing while it was being loaded", path);
}

TrainedModel::TrainedModel(const std::string& path, checkpoint::Manifest manifest,
                           compile::Program program, Device device)
    : manifest_(std::move(manifest)),
      program_(std::move(program)),
      predictor_(make_predictor(path, manifest_, program_, device)),
      thresholds_(manifest_.threshold().begin(), manifest_.threshold().end()) {
  if (task() == config::Task::kTagging) entity_tags_ = data::entity_tags(manifest_.data().label());
}

void TrainedModel::take_window(std::vector<std::string>& overrides) {
  const auto is_window = [](const std::string& assignment) {
    return assignment.starts_with("data.next_token.window=");
  };
  config::Job job = manifest_.config();
  for (const std::string& assignment : overrides) {
    if (!is_window(assignment)) continue;
    if (predictor_.context == 0) {
      throw InputError("{} applies only to a language model that sees each window by itself",
                       quote(assignment));
    }
    config::Origins origins;
    config::apply_override(assignment, job, origins);
    config::validate(job, origins);
  }
  std::erase_if(overrides, is_window);
  predictor_.context = context_of(job);
  *manifest_.mutable_config() = std::move(job);
}

std::vector<Prediction> TrainedModel::predict(const EncodedRows& rows, Details details) const {
  const data::Summary& summary = manifest().data();
  if (task() == config::Task::kNextToken) {
    const bool is_last_scored = !config::has_verbatim_stream(manifest().config().data());
    return predict_runs(predictor_, summary, rows.runs(), is_last_scored, details);
  }
  std::vector<Prediction> predictions = predict_examples(predictor_, task(), summary, thresholds_,
                                                         rows.batch(predictor_.device), details);
  for (size_t i = 0; const data::Cell& words : rows.sentences()) predictions[i++].words = words;
  return predictions;
}

std::string TrainedModel::positive_label() const {
  return task() == config::Task::kBinary ? name_of(1) : "";
}

std::string TrainedModel::name_of(int32_t choice) const {
  const data::Summary& summary = manifest().data();
  if (task() != config::Task::kNextToken) return summary.label(choice);
  std::call_once(token_names_->once, [&] {
    token_names_->names = data::token_names(manifest().config().data(), summary);
  });
  return token_names_->names.at(choice);
}

}  // namespace lockstep::job
