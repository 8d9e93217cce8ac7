#pragma once

#include <optional>
#include <vector>

#include "base/group.h"
#include "config/task.h"
#include "run/run_status.h"
#include "trainer/data/batch.h"
#include "trainer/data/summary.h"
#include "trainer/data/tags.h"
#include "trainer/infer/thresholds.h"

// A model's metrics, summed over batches and ranks.

namespace lockstep::job {

struct Evaluation {
  /// For a language model, tokens.
  int64_t examples = 0;
  /// Those of them with a label or word that the model does not know.
  int64_t unknown = 0;
  /// The first of them whose loss is not finite, which makes the metrics worthless.
  std::optional<int64_t> first_not_finite;
  /// Those of config::metric_names, without `auc` unless both labels occur, and without `entity_f1`
  /// unless the tags mark entities.
  Metrics metrics;
  /// For MULTI_LABEL, those behind the metrics.
  Thresholds thresholds;
};

struct Scoring {
  /// For MULTI_LABEL. With a goal, they are chosen on the rows themselves.
  Thresholds thresholds;
  std::optional<ScoreHistogram::Goal> goal;
  /// Of one rank alone, and not with a goal.
  bool counts_confusions = false;
};

/// Adds up how a model does on batches. A label or word that it does not know counts against it,
/// as docs/data.md describes.
class MetricSums {
 public:
  /// `summary` is the model's.
  MetricSums(config::Task task, const data::Summary& summary, Scoring scoring = {});

  int64_t classes() const { return classes_; }

  /// Returns the first of the examples whose loss is not finite. A language model's rows may be
  /// `left_out`, and then count for nothing.
  std::optional<int64_t> add(const Tensor& output, const data::Batch& batch,
                             const std::vector<bool>& left_out = {});
  /// Takes in the batches of all ranks, in rank order. Collective.
  void merge(Group& group);
  Evaluation result();

  /// By label, of which the unknown ones are negative.
  const Tallies& tallies() const { return tallies_; }
  /// In tagging, by the `type` of a Tag.
  const Tallies& entities() const { return entities_; }
  const Confusions& confusions() const { return confusions_; }

 private:
  struct BatchTotal {
    double loss = 0;
    /// What the loss is a mean over: examples, or in tagging their words.
    int64_t terms = 0;
    int64_t examples = 0;
    int64_t unknown_labels = 0;
    int64_t unknown_examples = 0;
    /// Terms whose likeliest label is right.
    int64_t hits = 0;
    /// Negative if there is none.
    int64_t first_not_finite = -1;
  };

  void add_binary(const Tensor& output, const Tensor& labels);
  void add_choices(const Tensor& output, const data::Batch& batch,
                   const std::vector<bool>& left_out);
  void add_label_sets(const Tensor& output, const data::Batch& batch);
  void add_label_set(std::span<const float> logits, std::span<const float> targets);
  void add_sentences(const Tensor& output, const data::Batch& batch);
  /// `actual` is negative if it is unknown.
  void tally(int32_t predicted, int32_t actual);

  config::Task task_;
  Scoring scoring_;
  int64_t classes_;
  double loss_factor_;
  /// For each unknown label or word, besides what the model's output gives.
  double loss_of_unknown_;
  Tallies tallies_;
  Confusions confusions_;
  std::vector<BatchTotal> batches_;
  /// For a binary label: the logits of the examples that have each.
  std::vector<float> negatives_;
  std::vector<float> positives_;
  ScoreHistogram histogram_;
  /// For each label. Empty unless they mark entities.
  std::vector<data::Tag> tags_;
  Tallies entities_;
};

}  // namespace lockstep::job
