#include "trainer/job/predictions.h"

#include <cmath>

#include "trainer/ops/softmax.h"

namespace lockstep::job {
namespace {

void choose(Prediction& prediction, std::span<const float> log_probabilities, bool keep_all) {
  prediction.choice = column_of_largest(log_probabilities.data(), std::ssize(log_probabilities));
  prediction.score = std::exp(log_probabilities[prediction.choice]);
  if (!keep_all) return;
  for (const float logarithm : log_probabilities)
    prediction.probabilities.push_back(std::exp(logarithm));
}

}  // namespace

std::vector<Prediction> predict_examples(const Predictor& model, config::Task task,
                                         const data::Batch& batch, bool all_probabilities) {
  const Tensor output = model(batch);
  const bool has_classes = task == config::Task::kClasses;
  const std::vector<float> values = (has_classes ? log_softmax(output) : output).to_vector<float>();
  std::vector<Prediction> predictions(output.rows());
  for (int64_t row = 0; Prediction & prediction : predictions) {
    const auto mine = std::span(values).subspan(row++ * output.width(), output.width());
    if (has_classes) {
      choose(prediction, mine, all_probabilities);
    } else if (task == config::Task::kBinary) {
      prediction = {mine[0] > 0 ? 1 : 0, math::sigmoid(mine[0])};
      if (all_probabilities) prediction.probabilities = {math::sigmoid(-mine[0]), prediction.score};
    } else {
      prediction.score = mine[0];
    }
  }
  return predictions;
}

std::vector<Prediction> predict_runs(const Predictor& model, std::span<const data::TokenRun> runs,
                                     int64_t vocabulary, bool all_probabilities) {
  std::vector<Prediction> predictions(runs.size());
  std::vector<size_t> done(runs.size());
  model.for_each_window(runs, vocabulary, [&](const data::Batch& batch, const Tensor& logits) {
    const std::vector<float> values = log_softmax(logits).to_vector<float>();
    const std::vector<int32_t>& starts = batch.labels.spec().lod.back().on_host();
    for (size_t run = 0; run < runs.size(); ++run) {
      for (int64_t row = starts[run]; row < starts[run + 1]; ++row) {
        const auto mine = std::span(values).subspan(row * logits.width(), logits.width());
        predictions[run].log_probability += mine[runs[run].tokens[done[run]++]];
        if (done[run] == runs[run].tokens.size()) choose(predictions[run], mine, all_probabilities);
      }
    }
  });
  return predictions;
}

}  // namespace lockstep::job
