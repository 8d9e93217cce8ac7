#include "trainer/infer/predictor.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/text.h"
#include "run/progress.h"
#include "trainer/data/labels.h"
#include "trainer/model/carried_state.h"
#include "trainer/model/objective.h"
#include "trainer/ops/loss.h"

namespace lockstep::job {
namespace {

void choose(Prediction& prediction, std::span<const float> log_probabilities, bool keep_all) {
  // A label may have a probability of 0, and so a logarithm of minus infinity.
  prediction.is_finite &=
      std::ranges::none_of(log_probabilities, [](float x) { return std::isnan(x); });
  if (!prediction.is_finite) return;
  prediction.choice = column_of_largest(log_probabilities.data(), std::ssize(log_probabilities));
  prediction.score = std::exp(log_probabilities[prediction.choice]);
  if (!keep_all) return;
  for (const float logarithm : log_probabilities)
    prediction.probabilities.push_back(std::exp(logarithm));
}

/// Has only the digits that the output decides.
Prediction predict_value(const data::Summary& summary, float output) {
  const double exact = data::label_for_output(summary, output);
  if (!(std::abs(exact) <= std::numeric_limits<float>::max())) return {.is_finite = false};
  std::string text = fmt::format("{}", output);
  if (summary.has_label_scale()) {
    const double excess = std::max(std::abs(exact) / summary.label_scale().scale(), 1.0);
    const int digits =
        std::numeric_limits<float>::digits10 + 1 + static_cast<int>(std::log10(excess));
    text = fmt::format("{:.{}g}", exact, digits);
  }
  const double value = parse_decimal(text).value_or(exact);
  return {.score = static_cast<float>(value), .value = value};
}

}  // namespace

int64_t most_output_rows(int64_t outputs) {
  constexpr int64_t kMostOutputs = 1 << 23;
  return std::max<int64_t>(kMostOutputs / std::max<int64_t>(outputs, 1), 1);
}

bool BatchCutter::ends_batch_with(int64_t words) {
  constexpr int64_t kMostWords = 1 << 17;
  ++rows_seen_;
  ++rows_;
  words_ += words;
  if (rows_seen_ % kEvaluationBatch != 0 && rows_ < most_rows_ && words_ < kMostWords) return false;
  rows_ = words_ = 0;
  return true;
}

void Predictor::for_each_window(
    std::span<const data::TokenRun> runs, int64_t vocabulary,
    const std::function<void(const data::Batch&, const Tensor& logits)>& visit) const {
  const int64_t tokens = std::min(kEvaluationTokens, most_output_rows(vocabulary));
  CarriedState carried(std::ssize(runs), carried_widths, device);
  for (int64_t first = 0, window = 0;; first += window) {
    // Far into a long run, the short ones beside it no longer get a share of the window.
    constexpr int64_t kLongRun = 4096;
    const int64_t sharers = std::ranges::count_if(runs, [&](const data::TokenRun& run) {
      return first < kLongRun || std::ssize(run.tokens) > first;
    });
    window = std::max<int64_t>(tokens / std::max<int64_t>(sharers, 1), 1);
    std::vector<data::TokenRun> parts;
    for (const data::TokenRun& run : runs) parts.push_back(run.part({first, first + window}));
    const data::Batch batch = data::batch_of_runs(parts, device);
    if (batch.labels.rows() == 0) return;
    const Tensors outputs = function(carried.inputs_for(batch, 0));
    carried.keep(std::span(outputs).subspan(1), 0);
    carried.advance();
    visit(batch, outputs[0]);
    progress::note_work();
  }
}

std::vector<Prediction> predict_examples(const Predictor& model, config::Task task,
                                         const data::Summary& summary, const data::Batch& batch,
                                         bool all_probabilities) {
  const Tensor output = model(batch);
  const bool has_classes = task == config::Task::kClasses;
  const std::vector<float> values = (has_classes ? log_softmax(output) : output).to_vector<float>();
  std::vector<Prediction> predictions(output.rows());
  for (int64_t row = 0; Prediction & prediction : predictions) {
    const auto mine = std::span(values).subspan(row++ * output.width(), output.width());
    if (has_classes) {
      choose(prediction, mine, all_probabilities);
    } else if (task == config::Task::kBinary) {
      prediction = {.choice = mine[0] > 0 ? 1 : 0,
                    .score = math::sigmoid(mine[0]),
                    .is_finite = std::isfinite(mine[0])};
      if (all_probabilities) prediction.probabilities = {math::sigmoid(-mine[0]), prediction.score};
    } else {
      prediction = predict_value(summary, mine[0]);
    }
  }
  return predictions;
}

std::vector<Prediction> predict_runs(const Predictor& model, const data::Summary& summary,
                                     std::span<const data::TokenRun> runs, bool all_probabilities) {
  const int64_t vocabulary = class_count(config::Task::kNextToken, summary);
  const double added_loss = added_loss_of_unknown_word(summary);
  std::vector<Prediction> predictions(runs.size());
  std::vector<size_t> done(runs.size());
  model.for_each_window(runs, vocabulary, [&](const data::Batch& batch, const Tensor& logits) {
    const std::vector<float> values = log_softmax(logits).to_vector<float>();
    const std::vector<int32_t>& starts = batch.labels.spec().levels.back().on_host();
    for (size_t run = 0; run < runs.size(); ++run) {
      for (int64_t row = starts[run]; row < starts[run + 1]; ++row) {
        const auto mine = std::span(values).subspan(row * logits.width(), logits.width());
        const int32_t token = runs[run].tokens[done[run]++];
        Prediction& prediction = predictions[run];
        prediction.log_probability +=
            token == data::kUnknownWord ? mine[0] - added_loss : mine[token];
        prediction.is_finite = std::isfinite(static_cast<float>(prediction.log_probability));
        if (done[run] == runs[run].tokens.size()) choose(prediction, mine, all_probabilities);
      }
    }
  });
  return predictions;
}

}  // namespace lockstep::job
