#include "trainer/infer/predictor.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/text.h"
#include "config/transformer.h"
#include "run/progress.h"
#include "trainer/data/labels.h"
#include "trainer/graph/apply.h"
#include "trainer/model/carried_state.h"
#include "trainer/model/objective.h"
#include "trainer/ops/loss.h"

namespace lockstep::job {
namespace {

bool has_softmax(config::Task task) {
  using enum config::Task;
  return task == kClasses || task == kNextToken || task == kTagging;
}

bool has_nan(std::span<const float> values) {
  return std::ranges::any_of(values, [](float x) { return std::isnan(x); });
}

/// Keeps the `count` labels with the highest `merits`, in that order. Those are logits or the like,
/// which still differ where probabilities have rounded to 1.
void keep_best(std::vector<Choice>& choices, std::span<const float> merits, size_t count) {
  const auto end = choices.begin() + static_cast<int64_t>(std::min(count, choices.size()));
  std::ranges::partial_sort(choices, end, {}, [&](const Choice& choice) {
    return std::pair(-merits[choice.label], choice.label);
  });
  choices = {choices.begin(), end};
}

void add_details(Prediction& prediction, std::span<const float> merits, const auto& probability_of,
                 Details details) {
  if (!details.all_scores && details.top_k == 0) return;
  for (int32_t label = 0; label < std::ssize(merits); ++label) {
    const float probability = probability_of(merits[label]);
    if (details.all_scores) prediction.probabilities.push_back(probability);
    if (details.top_k > 0) prediction.top.push_back({label, probability});
  }
  keep_best(prediction.top, merits, details.top_k);
}

void choose(Prediction& prediction, std::span<const float> log_probabilities, Details details) {
  // A label may have a probability of 0, and so a logarithm of minus infinity.
  prediction.is_finite &= !has_nan(log_probabilities);
  if (!prediction.is_finite) return;
  prediction.choice = column_of_largest(log_probabilities.data(), std::ssize(log_probabilities));
  prediction.score = std::exp(log_probabilities[prediction.choice]);
  add_details(prediction, log_probabilities, [](float x) { return std::exp(x); }, details);
}

Prediction predict_binary(float logit, Details details) {
  if (!std::isfinite(logit)) return {.is_finite = false};
  Prediction prediction{.choice = logit > 0 ? 1 : 0, .score = math::sigmoid(logit)};
  add_details(
      prediction, std::array{-logit, logit}, [](float x) { return math::sigmoid(x); }, details);
  return prediction;
}

Prediction predict_label_set(std::span<const float> logits, const Thresholds& thresholds,
                             Details details) {
  if (has_nan(logits)) return {.is_finite = false};
  Prediction prediction{.choice = column_of_largest(logits.data(), std::ssize(logits))};
  prediction.score = math::sigmoid(logits[prediction.choice]);
  for (int32_t label = 0; label < std::ssize(logits); ++label) {
    const float probability = math::sigmoid(logits[label]);
    if (reaches(thresholds, label, probability)) prediction.labels.push_back({label, probability});
  }
  keep_best(prediction.labels, logits, logits.size());
  add_details(prediction, logits, [](float x) { return math::sigmoid(x); }, details);
  return prediction;
}

/// From a prediction for each token, of which those that start no word are dropped.
std::vector<Prediction> group_by_sentence(std::vector<Prediction> tokens,
                                          const data::Batch& batch) {
  const std::vector<int32_t> labels = batch.labels.to_vector<int32_t>();
  std::vector<Prediction> sentences(batch.examples());
  for (auto start = batch.sentence_starts.begin(); Prediction & sentence : sentences) {
    for (int32_t token = *start++; token < *start; ++token) {
      if (labels[token] == data::kNoLabel) continue;
      sentence.is_finite &= tokens[token].is_finite;
      sentence.tags.push_back(std::move(tokens[token]));
    }
  }
  return sentences;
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

void visit_side_by_side(const Predictor& model, std::span<const data::TokenRun> runs,
                        int64_t tokens, const WindowVisitor& visit) {
  CarriedState carried(std::ssize(runs), model.carried_widths, model.device);
  for (int64_t first = 0, window = 0;; first += window) {
    // Far into a long run, the short ones beside it no longer get a share of the window.
    constexpr int64_t kLongRun = 4096;
    const int64_t sharers = std::ranges::count_if(runs, [&](const data::TokenRun& run) {
      return first < kLongRun || std::ssize(run.tokens) > first;
    });
    window = std::max<int64_t>(tokens / std::max<int64_t>(sharers, 1), 1);
    std::vector<data::TokenRun> parts;
    std::vector<WindowStart> starts;
    for (const data::TokenRun& run : runs) {
      starts.push_back({parts.size(), first});
      parts.push_back(run.part({first, first + window}));
    }
    const data::Batch batch = data::batch_of_runs(parts, model.device);
    if (batch.labels.rows() == 0) return;
    const Tensors outputs = model.run(batch, carried.inputs_for(batch, 0));
    carried.keep(std::span(outputs).subspan(1), 0);
    carried.advance();
    visit(batch, outputs[0], starts);
    progress::note_work();
  }
}

void visit_separate_windows(const Predictor& model, std::span<const data::TokenRun> runs,
                            int64_t most_tokens, const WindowVisitor& visit) {
  std::vector<data::TokenRun> windows;
  std::vector<WindowStart> starts;
  int64_t tokens = 0;
  const auto run_batch = [&] {
    const data::Batch batch = data::batch_of_runs(windows, model.device);
    visit(batch, model(batch), starts);
    progress::note_work();
    windows.clear();
    starts.clear();
    tokens = 0;
  };
  for (size_t run = 0; run < runs.size(); ++run) {
    for (int64_t first = 0; first < std::ssize(runs[run].tokens); first += model.context) {
      const data::TokenRun window = runs[run].part({first, first + model.context});
      if (tokens + std::ssize(window.tokens) > most_tokens) run_batch();
      windows.push_back(window);
      starts.push_back({run, first});
      tokens += std::ssize(window.tokens);
    }
  }
  if (tokens > 0) run_batch();
}

std::vector<float> log_probabilities_in_row(const Tensor& logits, int64_t row) {
  const Tensor one = Tensor::uninitialized(Spec::dense({1, logits.width()}, logits.device()));
  copy_bytes(logits.device(), one.bytes().data(),
             logits.bytes().data() + row * logits.spec().row_bytes(), one.bytes().size());
  return log_softmax(one).to_vector<float>();
}

}  // namespace

int64_t most_output_rows(int64_t outputs) {
  constexpr int64_t kMostOutputs = 1 << 23;
  return std::max<int64_t>(kMostOutputs / std::max<int64_t>(outputs, 1), 1);
}

int64_t long_batch_of(const config::Job& job) {
  return config::transformer_layers(job.model()).empty() ? kLongBatch : kLongBatch / 32;
}

bool BatchCutter::ends_batch_with(int64_t words) {
  ++rows_seen_;
  ++rows_;
  words_ += words;
  if (rows_seen_ % kEvaluationBatch != 0 && rows_ < most_rows_ && words_ < most_words_)
    return false;
  rows_ = words_ = 0;
  return true;
}

int64_t context_of(const config::Job& job) {
  return config::has_separate_windows(job) ? job.data().next_token().window() : 0;
}

std::vector<int64_t> carried_widths_of(const compile::Program& program, size_t features) {
  std::vector<int64_t> widths;
  for (const Tensor& state : std::span(program.inputs).subspan(features)) {
    widths.push_back(state.width());
  }
  return widths;
}

Tensors Predictor::run(const data::Batch& batch, Tensors inputs) const {
  if (fetch_rows) std::ranges::copy(fetch_rows(&batch), std::back_inserter(inputs));
  return function(inputs);
}

int64_t Predictor::batch_tokens(int64_t vocabulary) const {
  constexpr int64_t kEnoughForGemm = 2048;
  const int64_t tokens = std::min(kEnoughForGemm, most_output_rows(vocabulary));
  return std::max<int64_t>(tokens / context, 1) * context;
}

void Predictor::for_each_window(std::span<const data::TokenRun> runs, int64_t vocabulary,
                                const WindowVisitor& visit) const {
  if (context > 0) {
    visit_separate_windows(*this, runs, batch_tokens(vocabulary), visit);
  } else {
    visit_side_by_side(*this, runs, std::min(kEvaluationTokens, most_output_rows(vocabulary)),
                       visit);
  }
}

std::vector<Prediction> predict_examples(const Predictor& model, config::Task task,
                                         const data::Summary& summary, const Thresholds& thresholds,
                                         const data::Batch& batch, Details details) {
  const Tensor output = model(batch);
  const std::vector<float> values =
      (has_softmax(task) ? log_softmax(output) : output).to_vector<float>();
  std::vector<Prediction> predictions(output.rows());
  for (int64_t row = 0; Prediction & prediction : predictions) {
    const auto mine = std::span(values).subspan(row++ * output.width(), output.width());
    if (has_softmax(task)) {
      choose(prediction, mine, details);
    } else if (task == config::Task::kBinary) {
      prediction = predict_binary(mine[0], details);
    } else if (task == config::Task::kMultiLabel) {
      prediction = predict_label_set(mine, thresholds, details);
    } else {
      prediction = predict_value(summary, mine[0]);
    }
  }
  if (task == config::Task::kTagging) return group_by_sentence(std::move(predictions), batch);
  return predictions;
}

std::vector<Prediction> predict_runs(const Predictor& model, const data::Summary& summary,
                                     std::span<const data::TokenRun> runs, bool is_last_scored,
                                     Details details) {
  // A long row's last window may be short, so its next token is chosen after a whole one.
  const auto is_long = [&](const data::TokenRun& run) {
    return model.context > 0 && std::ssize(run.tokens) > model.context;
  };
  std::vector<data::TokenRun> all(runs.begin(), runs.end());
  std::vector<size_t> row_of(runs.size());
  for (size_t row = 0; row < runs.size(); ++row) {
    row_of[row] = row;
    if (!is_long(runs[row])) continue;
    const int64_t length = std::ssize(runs[row].tokens);
    all.push_back(runs[row].part({length - model.context, length}));
    row_of.push_back(row);
  }

  const double added_loss = added_loss_of_unknown_word(summary);
  std::vector<Prediction> predictions(runs.size());
  const auto take = [&](const data::Batch& batch, const Tensor& logits,
                        std::span<const WindowStart> windows) {
    const std::vector<float> losses =
        evaluation_losses(config::Task::kNextToken, logits, batch.labels);
    const std::vector<int32_t>& starts = batch.labels.spec().levels.back().on_host();
    for (size_t i = 0; i < windows.size(); ++i) {
      const data::TokenRun& run = all[windows[i].run];
      Prediction& prediction = predictions[row_of[windows[i].run]];
      for (int64_t row = starts[i], at = windows[i].token; row < starts[i + 1]; ++row, ++at) {
        const bool is_last = at + 1 == std::ssize(run.tokens);
        if (windows[i].run < runs.size() && (is_last_scored || !is_last)) {
          prediction.log_probability -=
              losses[row] + (run.tokens[at] == data::kUnknownWord ? added_loss : 0);
          prediction.is_finite = std::isfinite(static_cast<float>(prediction.log_probability));
        }
        if (!is_last || is_long(run)) continue;
        choose(prediction, log_probabilities_in_row(logits, row), details);
      }
    }
  };
  model.for_each_window(all, class_count(config::Task::kNextToken, summary), take);
  return predictions;
}

std::vector<float> evaluation_losses(config::Task task, const Tensor& output,
                                     const Tensor& labels) {
  return (has_softmax(task) ? apply(SoftmaxCrossEntropy{}, {output, labels})[0]
                            : losses_of(task, output, labels))
      .to_vector<float>();
}

}  // namespace lockstep::job
