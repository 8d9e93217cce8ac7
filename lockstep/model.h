#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace lockstep {

/// A trained model inside your own program. It needs no MPI launch, and predicts what `trainer
/// predict` does. Any number of threads may use models; their calls take turns. It sets
/// no variable, signal handler or current GPU of the program's.
class Model {
 public:
  struct Options {
    /// On the first visible GPU. It is an error if there is none.
    bool on_gpu = false;
    /// CPU threads for each call.
    int threads = 1;
  };

  /// By column, the row's values as UTF-8 text: one, or several for a list. Give no value, or "",
  /// for a missing one. Other columns than the model's are ignored.
  using Row = std::map<std::string, std::vector<std::string>>;

  struct ScoredLabel {
    std::string label;
    float score = 0;
  };

  struct Prediction {
    /// The likeliest label, or the likeliest token to follow the row. Empty in regression and
    /// tagging.
    std::string label;
    /// Its probability; for a binary loss that of `positive_label()`; in regression the value.
    float score = 0;
    /// With `all_scores`, the probability of each of `labels()`, and so none in regression.
    std::vector<float> scores;
    /// For a language model: the logarithm of the probability of the row's tokens and its end.
    double log_probability = 0;
    /// In regression, the value again. It keeps the small differences between large labels.
    double value = 0;
    /// With `top_k`, so many of the likeliest labels, in that order.
    std::vector<ScoredLabel> top;
    /// For MULTI_LABEL, likewise, those that reach their threshold.
    std::vector<ScoredLabel> labels;
    /// In tagging, the row's words, and a prediction for each.
    std::vector<std::string> words;
    std::vector<Prediction> tags;
  };

  /// As the flags of `trainer generate`.
  struct Generation {
    int32_t max_tokens = 200;
    double temperature = 1;
    int32_t top_k = 0;
    double top_p = 1;
    uint64_t seed = 1;
  };

  /// Takes output as it comes. It may throw to end the call, and must not use a Model.
  using Sink = std::function<void(std::string_view)>;

  /// `path` is a model directory, or a finished run. Throws an Error if it is missing or damaged,
  /// or uses a custom op that has not been registered.
  explicit Model(const std::string& path) : Model(path, Options()) {}
  Model(const std::string& path, Options options);

  /// Those that every row must have.
  const std::vector<std::string>& columns() const;
  /// The labels, or a language model's tokens. Empty in regression.
  std::vector<std::string> labels() const;
  /// For a binary loss, the label whose probability every `score` is. Otherwise empty.
  std::string positive_label() const;
  /// Whether numbers in rows are written like 1,5.
  bool has_decimal_comma() const;

  /// One for each row. Throws an InputError, which names the row by its index, for a missing
  /// column, a bad number, a text of more than a million tokens, or a score that is not finite.
  std::vector<Prediction> predict(const std::vector<Row>& rows, bool all_scores = false,
                                  int32_t top_k = 0) const;
  /// The same, as the JSON objects that `trainer predict` prints.
  void predict_json(const std::vector<Row>& rows, bool all_scores, const Sink& take,
                    int32_t top_k = 0) const;

  /// Continues `prompt`, in pieces of valid UTF-8. Throws an InputError unless this is a language
  /// model.
  void generate(std::string_view prompt, const Generation& settings, const Sink& take) const;

 private:
  struct Loaded;
  std::shared_ptr<const Loaded> loaded_;
};

}  // namespace lockstep
