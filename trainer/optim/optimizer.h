#pragma once

#include <functional>
#include <string>
#include <vector>

#include "trainer/graph/op.h"
#include "trainer/optim/parameters.h"

namespace lockstep {

namespace config {
class Optimizer;
}

namespace optim {

/// SGD, Adagrad, Adam or AdamW, with parameter groups and clipping by global norm.
///
/// Sparse gradients get lazy updates: rows that a step does not touch keep their weights and
/// moments, and Adam's bias correction uses the global step.
class Optimizer {
 public:
  Optimizer(const config::Optimizer& settings, const ParameterList& parameters);

  /// Sets what the next `update` uses. Steps count from 1.
  void begin_step(int64_t step, double learning_rate, bool needs_norm = true) const;

  /// Two scalars.
  struct Outcome {
    /// NaN if the loss or a gradient is not finite; then nothing has changed.
    Tensor clip_factor;
    /// Of all gradients together, before clipping. Unless the step needs it, it may lack the
    /// tables' part.
    Tensor gradient_norm;
  };
  /// From this rank's sum of squares to those of all ranks.
  using OverRanks = std::function<Tensor(const Tensor&)>;
  /// Takes the flat buffer of the dense gradients, and the rows of each table. Only sharded tables
  /// need `over_ranks`.
  Outcome update(const Tensor& loss, const Tensor& dense, std::vector<SparseRows> tables,
                 const OverRanks& over_ranks = nullptr) const;

  /// How many moments each weight has under these settings.
  static size_t moment_count(const config::Optimizer& settings) {
    return rule_for(settings).moments.size();
  }
  /// The moments, keyed optimizer.<parameter's key>.<moment>.
  const nn::State& state() const { return moments_; }

 private:
  struct Rule {
    Op op;
    std::vector<std::string> moments;
    double beta1 = 0;
    double beta2 = 0;
  };
  static Rule rule_for(const config::Optimizer& settings);

  Rule rule_;
  float clip_norm_;
  /// What an update op changes: a weight, its copy and its moments. The first is for all dense
  /// parameters together, and one follows for each table.
  std::vector<Tensors> targets_;
  /// For each table.
  std::vector<bool> is_sharded_;
  /// For each target. Undefined where all are 1.
  Tensors group_factors_;
  nn::State moments_;
  Tensor step_values_;
};

}  // namespace optim
}  // namespace lockstep
