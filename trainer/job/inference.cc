#include "trainer/job/inference.h"

#include <cerrno>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/log.h"
#include "base/run_directory.h"
#include "base/text.h"
#include "trainer/compile/pass_manager.h"
#include "trainer/job/evaluation.h"
#include "trainer/job/inference_graph.h"
#include "trainer/ops/softmax.h"

namespace lockstep::job {
namespace {

/// Its numbers are floats, which print without false digits.
using Prediction = nlohmann::basic_json<nlohmann::ordered_map, std::vector, std::string, bool,
                                        int64_t, uint64_t, float>;

/// A run that goes on for more epochs keeps its earlier model until it finishes again.
void warn_if_outdated(FileSystem& files, const checkpoint::Reader& model) {
  const RunDirectory run(parent_path(model.path()));
  const std::optional<RunStatus> status = read_status(files, run.status());
  const int64_t step = model.manifest().progress().step();
  if (base_name(model.path()) != base_name(run.model()) || !status || status->step <= step) return;
  log::warn(
      "this model is of step {}, and its run has gone on to step {}; `ckpt export` makes a model "
      "of "
      "the newest checkpoint",
      step, status->step);
}

checkpoint::Reader open_model(const std::string& path) {
  FileSystem& files = local_file_system();
  for (const std::string& directory : {path, RunDirectory(path).model()}) {
    if (!files.exists(join_path(directory, checkpoint::kModelFile))) continue;
    checkpoint::Reader model(files, directory);
    warn_if_outdated(files, model);
    return model;
  }
  throw InputError(
      "--model: {} is not a model directory. A run writes one when it finishes, and `ckpt export` "
      "makes one of a checkpoint",
      path);
}

void write_text(const std::string& text, std::FILE* output) {
  if (std::fwrite(text.data(), 1, text.size(), output) != text.size() || std::fflush(output) != 0) {
    throw RuntimeError("cannot write the output: {}", describe_errno(errno));
  }
}

/// A kept column must take the place of neither a result nor another column.
std::string key_for_column(const std::string& column, const std::vector<std::string>& all_kept) {
  if (column != "label" && column != "score" && column != "scores") return column;
  std::string key = "input_" + column;
  while (std::ranges::count(all_kept, key) != 0) key.insert(0, "input_");
  return key;
}

}  // namespace

TrainedModel::TrainedModel(const std::string& path, Device device)
    : device_(device),
      stored_(open_model(path)),
      graph_(compile::run_passes(load_inference_graph(stored_, device),
                                 compile::make_pipeline({}, {}), [](auto&&...) {})) {}

void TrainedModel::stream(data::ExampleReader& rows, const std::function<void()>& on_row,
                          const std::function<void(const data::Batch&, const Tensor&)>& on_batch) {
  data::Dataset pending(settings(), summary(), rows.path());
  for (bool more = true; more; pending.clear()) {
    while (more && pending.size() < kEvaluationBatch) {
      more = rows.next();
      if (!more) break;
      pending.append(rows);
      on_row();
    }
    if (pending.size() == 0) return;
    std::vector<int64_t> all(pending.size());
    std::iota(all.begin(), all.end(), 0);
    const data::Batch batch = pending.batch(all, device_);
    on_batch(batch, graph_.run(batch.features)[0]);
  }
}

void TrainedModel::evaluate(const std::string& input, std::FILE* output) {
  data::ExampleReader rows(settings(), input, data::Labels::kRequired);
  Scoreboard board(summary().label_size());
  stream(
      rows, [] {},
      [&](const data::Batch& batch, const Tensor& logits) {
        board.add(score(logits, batch.labels), batch.labels);
      });

  const Evaluation result = board.result();
  if (result.examples == 0)
    throw data::error_at(rows.path(), 1, "there is a header, but no row of data");
  if (result.unknown_labels == result.examples) {
    throw InputError("no row of {} has a label that the model knows, such as {}", rows.path(),
                     quote(summary().label(0)));
  }
  if (result.unknown_labels > 0) {
    log::warn(
        "{} rows have a label that the model does not know; they count as wrong, and are left out "
        "of the loss",
        result.unknown_labels);
  }
  nlohmann::ordered_json report = {{"examples", result.examples}};
  report.update(nlohmann::ordered_json(result.metrics));
  write_text(report.dump() + '\n', output);
}

void TrainedModel::predict(const std::string& input, const PredictionOptions& options,
                           std::FILE* output) {
  data::ExampleReader rows(settings(), input, data::Labels::kIgnored);
  std::vector<std::pair<std::string, size_t>> kept;
  for (const std::string& name : options.keep_columns)
    kept.emplace_back(key_for_column(name, options.keep_columns), rows.find_column(name));

  std::vector<Prediction> lines;
  const auto begin_line = [&] {
    Prediction& line = lines.emplace_back(Prediction::object());
    for (const auto& [key, column] : kept) line[key] = rows.cell(column);
  };
  stream(rows, begin_line, [&](const data::Batch& /*batch*/, const Tensor& logits) {
    const std::vector<float> log_probabilities = log_softmax(logits).to_vector<float>();
    const std::vector<int32_t> chosen = argmax(logits).to_vector<int32_t>();
    const int classes = summary().label_size();
    std::string text;
    for (size_t row = 0; row < lines.size(); ++row) {
      const auto probability = [&](int label) {
        return std::exp(log_probabilities[row * classes + label]);
      };
      Prediction& line = lines[row];
      line["label"] = summary().label(chosen[row]);
      line["score"] = probability(chosen[row]);
      if (options.all_scores) {
        auto& scores = (line["scores"] = Prediction::object()).get_ref<Prediction::object_t&>();
        for (int label = 0; label < classes; ++label)
          scores.emplace_back(summary().label(label), probability(label));
      }
      text += line.dump() + '\n';
    }
    lines.clear();
    write_text(text, output);
  });
}

}  // namespace lockstep::job
