#pragma once

#include <cmath>

#include "base/run_status.h"
#include "checkpoint/reader.h"
#include "trainer/nn/state.h"

// Weights that a run keeps in host memory beside those that it trains.

namespace lockstep::job {

/// Whether `a` is strictly better than `b` by the first of `names` in which they differ.
bool is_better(const Metrics& a, const Metrics& b, const std::vector<std::string>& names);

/// Follows a run's evaluations for `train.best_metric` and `train.patience`, and keeps the weights
/// that did best. They are part of each checkpoint, so the choice survives any stop.
class BestModel {
 public:
  /// If the job's model is its last weights, there never is a best.
  explicit BestModel(const config::Job& job);

  /// The earlier of two equal results stays. Only a scheduled evaluation uses up patience, and each
  /// step's once, so it does not matter where a run once ended.
  void consider(int64_t step, const Metrics& metrics, const nn::State& weights, bool is_scheduled);
  /// An evaluation of weights that are no candidates.
  void pass_over(int64_t step, bool is_scheduled);
  /// After a change to what an evaluation means: what the best weights score now.
  void rescore(const Metrics& metrics);
  /// The run goes on with other settings or rows, and with all of its patience. The best weights
  /// keep a record of those that they were trained with.
  void note_change(const checkpoint::Manifest& stored, const checkpoint::Manifest& current);

  bool is_chosen() const { return !criteria_.empty(); }
  bool exists() const { return record_.step() > 0; }
  bool is_out_of_patience() const;
  const checkpoint::Best& record() const { return record_; }
  Metrics metrics() const { return {record_.metrics().begin(), record_.metrics().end()}; }
  /// The best weights, under the model's keys with `prefix` before each.
  nn::State weights(std::string_view prefix) const;

  /// `like` has the keys and shapes of the weights.
  void restore(const checkpoint::Reader& stored, const nn::State& like);

 private:
  void check_has_criteria(const Metrics& metrics) const;

  std::vector<std::string> criteria_;
  int64_t patience_;
  checkpoint::Best record_;
  nn::State weights_;
};

/// What a run leaves if it diverges before it has best weights, or with no validation rows: those
/// that ended the stretch of steps with the lowest mean training loss.
///
/// Stretches end after an attempt's first 8, 16, 32... steps, so that copies cost little. No
/// checkpoint holds them: a resume begins with the weights that it restores.
class FallbackModel {
 public:
  /// Returns whether the weights after this step should be kept.
  bool ends_lowest_stretch(double loss);
  void keep(int64_t step, const nn::State& weights);

  bool exists() const { return step_ > 0; }
  int64_t step() const { return step_; }
  const nn::State& weights() const { return weights_; }

 private:
  uint64_t steps_seen_ = 0;
  double sum_ = 0;
  double count_ = 0;
  double lowest_mean_ = HUGE_VAL;
  int64_t step_ = 0;
  nn::State weights_;
};

}  // namespace lockstep::job
