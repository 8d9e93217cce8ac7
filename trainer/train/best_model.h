#pragma once

#include <cmath>
#include <optional>
#include <string>
#include "checkpoint/manifest.h"
#include "checkpoint/manifest.pb.h"
#include "checkpoint/reader.h"
#include "run/run_status.h"
#include "trainer/data/summary.h"
#include "trainer/infer/metric_sums.h"
#include "trainer/train/kept_weights.h"

namespace lockstep::job {

/// Tells a loss that has exploded, and is still finite, from one that is noisy.
///
/// The yardstick is the loss of a model that has learned nothing: that of the first step, or that
/// of a constant guess if it is higher. Each step with at least twice that loss adds to an
/// *excess* the number of times that the yardstick must double to reach it, up to 10. Any other
/// step takes 1 off. So the excess drifts down while the mean loss is below the yardstick, however
/// noisy it is. At 200 the run has diverged, which takes at least 20 steps.
///
/// All ranks see the same losses, and checkpoints hold the record, so the step at which a run
/// diverges depends on neither ranks nor stops.
class LossWatch {
 public:
  LossWatch(const config::Job& job, const data::Summary& summary,
            checkpoint::Stability record = {});

  /// Throws a SharedError of kDiverged once the loss has exploded.
  void add(int64_t step, double loss);

  /// Whether weights with this loss are far worse than untrained ones.
  bool is_wreck(double loss) const;
  /// Whether recent steps have had such a loss.
  bool is_high() const { return record_.excess() > 0; }
  /// Whether too many have to blame odd batches.
  bool stays_high() const;
  double untrained_loss() const;

  const checkpoint::Stability& record() const { return record_; }

 private:
  double loss_of_a_guess_;
  checkpoint::Stability record_;
};

// Weights that a run keeps on the host beside those that it trains.

/// Whether `a` is strictly better than `b` by the first of `names` that both have, and differ in.
bool is_better(const Metrics& a, const Metrics& b, const std::vector<std::string>& names);

/// Follows a run's evaluations for `train.best_metric` and `train.patience`, and keeps the weights
/// that did best. They are part of each checkpoint, so the choice survives any stop.
class BestModel {
 public:
  /// If the job's model is its last weights, there never is a best.
  BestModel(const config::Job& job, RowHistories& histories);

  /// The earlier of two equal results stays. Only a scheduled evaluation uses up patience, and each
  /// step's once, so it does not matter where a run once ended.
  void consider(int64_t step, const Evaluation& evaluation, const Weights& weights,
                bool is_scheduled);
  /// An evaluation of weights that are no candidates.
  void pass_over(int64_t step, bool is_scheduled);
  /// After a change to what an evaluation means: what the best weights score now.
  void rescore(const Evaluation& evaluation);
  /// The run goes on with other settings or rows, and with all of its patience. The best weights
  /// keep a record of those that they were trained with.
  void note_change(const checkpoint::Manifest& stored, const checkpoint::Manifest& current);

  bool is_chosen() const { return !criteria_.empty(); }
  bool exists() const { return record_.step() > 0; }
  bool is_out_of_patience() const;
  /// The metric that has decided. There must be a best.
  std::string criterion() const;
  const checkpoint::Best& record() const { return record_; }
  Metrics metrics() const { return {record_.metrics().begin(), record_.metrics().end()}; }
  /// The best weights, under the model's keys with `prefix` before each.
  Weights weights(std::string_view prefix = "") const { return weights_.weights(prefix); }

  void restore_record(const checkpoint::Reader& stored);
  /// After that, and once the model has been restored. `latest` are its weights.
  void restore_weights(const checkpoint::Reader& stored, const Weights& latest);

 private:
  void check_has_criteria(const Metrics& metrics) const;

  std::vector<std::string> criteria_;
  int64_t patience_;
  RowHistories& histories_;
  checkpoint::Best record_;
  KeptWeights weights_;
};

/// What a run leaves if it diverges before it has best weights, or with no validation rows: those
/// that ended the stretch of steps with the lowest mean training loss.
///
/// Stretches end after an attempt's first 8, 16, 32... steps, so that copies cost little. No
/// checkpoint holds them: a resume begins with the weights that it restores.
class FallbackModel {
 public:
  /// Returns whether the weights after this step should be kept. A stretch that ends while the
  /// loss is high does not count, now or as the one to beat.
  bool ends_lowest_stretch(double loss, bool is_loss_high);
  /// As KeptWeights does.
  void keep(int64_t step, const Weights& weights, RowHistories& histories,
            const Tensors& frozen = {});

  bool exists() const { return step_ > 0; }
  int64_t step() const { return step_; }
  Weights weights() const { return weights_.weights(); }

 private:
  uint64_t steps_seen_ = 0;
  double sum_ = 0;
  double count_ = 0;
  double lowest_mean_ = HUGE_VAL;
  int64_t step_ = 0;
  KeptWeights weights_;
};

// How a run's model/ comes to be written, without the loss of a better one.

struct FinalModel {
  checkpoint::Manifest manifest;
  /// They must be whole to be written.
  Weights weights;
  checkpoint::Attachments attachments;
};

/// Whether `path` is a sound model with the weights and metrics that `manifest` describes.
bool is_published(FileSystem& files, const std::string& path, const checkpoint::Manifest& manifest);

/// Writes the model of a run that has finished. One that is already at `path` is kept as
/// <path>.previous, unless the new one scores at least as well on the same rows.
void publish(FileSystem& files, const std::string& path, const FinalModel& model);

/// Writes what a diverged run has left, unless a model is there that it is not known to beat.
/// Returns the step of the weights that `path` then holds.
int64_t publish_salvage(FileSystem& files, const std::string& path, const FinalModel& model);

}  // namespace lockstep::job
