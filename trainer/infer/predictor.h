#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "config/task.h"
#include "trainer/compile/program.h"
#include "trainer/data/batch.h"
#include "trainer/data/summary.h"
#include "trainer/infer/thresholds.h"

// Running a model outside of training steps, and turning its outputs into predictions.

namespace lockstep::job {

/// No setting changes these, so a model's inputs are always cut into the same batches.
inline constexpr int64_t kEvaluationBatch = 256;
inline constexpr int64_t kEvaluationTokens = 512;

/// How many rows of output may exist at once, if each has `outputs` numbers.
int64_t most_output_rows(int64_t outputs);

/// How many words of records make a batch long. A transformer takes far more memory for each.
inline constexpr int64_t kLongBatch = 1 << 17;
int64_t long_batch_of(const config::Job& job);

/// Cuts rows into the batches that a model is run on outside of training steps. A batch ends after
/// every kEvaluationBatch rows, and sooner where long rows or many labels would take much memory.
/// Only the rows and the model decide, so evaluation and prediction cut a file alike.
class BatchCutter {
 public:
  explicit BatchCutter(int64_t outputs, int64_t long_batch = kLongBatch)
      : most_rows_(most_output_rows(outputs)), most_words_(long_batch) {}

  /// Takes the next row, whose record has so many words.
  bool ends_batch_with(int64_t words);

 private:
  int64_t most_rows_;
  int64_t most_words_;
  int64_t rows_seen_ = 0;
  /// Of the open batch.
  int64_t rows_ = 0;
  int64_t words_ = 0;
};

/// What a Predictor of the job's model has for its `context`.
int64_t context_of(const config::Job& job);

/// Of a model's graph, whose inputs are so many features and then its carried states.
std::vector<int64_t> carried_widths_of(const compile::Program& program, size_t features);

/// Where a sequence of a batch comes from: a run, and the first of its tokens there.
struct WindowStart {
  size_t run = 0;
  int64_t token = 0;
};
using WindowVisitor =
    std::function<void(const data::Batch&, const Tensor& logits, std::span<const WindowStart>)>;

/// A model out of training mode, be it live layers or a stored graph.
struct Predictor {
  /// (features..., carried states...) -> (output, carried states...), valid until the next call.
  compile::Function function;
  std::vector<int64_t> carried_widths;
  Device device = Device::kCpu;
  /// For a language model that sees each window by itself, their length. 0 if it carries state.
  int64_t context = 0;
  int64_t long_batch = kLongBatch;
  /// For a model with sharded tables: the further inputs that a batch needs. It is collective, and
  /// a rank that has no batch passes null.
  std::function<Tensors(const data::Batch*)> fetch_rows;

  /// `inputs` are the batch's features, and any carried states.
  Tensors run(const data::Batch& batch, Tensors inputs) const;
  /// The output for a batch of examples.
  Tensor operator()(const data::Batch& batch) const { return run(batch, batch.features)[0]; }

  /// For a language model. Goes through the runs in batches, so that the logits of a long one never
  /// exist at once. A large `vocabulary` makes the batches smaller.
  ///
  /// With a `context`, each run is cut into windows of that length, and they come in order.
  /// Otherwise the runs go side by side, each from a state of zeros, about kEvaluationTokens in all
  /// at a time.
  void for_each_window(std::span<const data::TokenRun> runs, int64_t vocabulary,
                       const WindowVisitor& visit) const;

  /// With a `context`: how many tokens a batch has at most. They are whole windows, at least one.
  int64_t batch_tokens(int64_t vocabulary) const;
};

/// What to predict beyond the answer itself.
struct Details {
  bool all_scores = false;
  /// How many of the likeliest labels to list.
  int32_t top_k = 0;
};

struct Choice {
  int32_t label = 0;
  float score = 0;
};

/// What a model says of one row, or of one word of a sentence.
struct Prediction {
  /// The likeliest class, or the likeliest token to follow the row. Unused in regression.
  int32_t choice = 0;
  /// Its probability; for a binary label that of the positive one; for regression the value.
  float score = 0;
  /// For regression: the value, with the digits that a float would lose beside a large mean.
  double value = 0;
  /// Of every class or token, if asked for.
  std::vector<float> probabilities;
  /// For a language model of words: that of all the row's tokens, and of its ending there. For
  /// another, that of its tokens after the first.
  double log_probability = 0;
  /// If not, the model has overflowed, and the rest means nothing.
  bool is_finite = true;
  /// The likeliest come first in both: those that were asked for, and for MULTI_LABEL, those that
  /// reach their threshold.
  std::vector<Choice> top;
  std::vector<Choice> labels;
  /// In tagging: the words, and a prediction for each.
  data::Cell words;
  std::vector<Prediction> tags;
};

/// What to say of a row then.
inline constexpr std::string_view kNotFinite =
    "the model's score is not finite; a number in the row may be too large for it";

/// `summary` and `thresholds` are the model's.
std::vector<Prediction> predict_examples(const Predictor& model, config::Task task,
                                         const data::Summary& summary, const Thresholds& thresholds,
                                         const data::Batch& batch, Details details);

/// For a language model. Each run is one row, and then a token in the place of the one to choose,
/// which counts only if it `is_last_scored`.
std::vector<Prediction> predict_runs(const Predictor& model, const data::Summary& summary,
                                     std::span<const data::TokenRun> runs, bool is_last_scored,
                                     Details details);

/// The values of `losses_of`, with no second tensor of the size of `output`.
std::vector<float> evaluation_losses(config::Task task, const Tensor& output, const Tensor& labels);

}  // namespace lockstep::job
