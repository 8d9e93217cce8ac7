#pragma once

#include "base/group.h"
#include "base/run_status.h"
#include "trainer/data/dataset.h"
#include "trainer/job/execution.h"
#include "trainer/nn/layer.h"

namespace lockstep::job {

/// No setting changes it, so a model's metrics are the same wherever they are taken.
inline constexpr int64_t kEvaluationBatch = 256;

struct Evaluation {
  int64_t examples = 0;
  /// Those of them whose label the model does not know.
  int64_t unknown_labels = 0;
  /// loss, accuracy and macro_f1.
  Metrics metrics;
};

/// Each example's loss, and its predicted label.
Tensors score(const Tensor& logits, const Tensor& labels);

/// Adds up the scores of batches.
class Scoreboard {
 public:
  explicit Scoreboard(int64_t classes) : tallies_(classes) {}

  void add(const Tensors& scores, const Tensor& labels);
  /// Takes in the batches of all ranks, in rank order. Collective.
  void merge(Group& group);
  Evaluation result() const;

 private:
  struct Tally {
    int64_t actual = 0;
    int64_t predicted = 0;
    int64_t correct = 0;
  };

  std::vector<Tally> tallies_;
  std::vector<double> batch_losses_;
};

/// (features..., labels) -> `score`, out of training mode. The model must outlive the result.
compile::Function make_scorer(nn::Layer& model, const Execution& execution);

/// Scores every row once. Collective. Batches are cut, and their results added, without regard to
/// the number of ranks, so that never changes a bit.
Evaluation evaluate(Group& group, const compile::Function& scorer, const data::Dataset& rows,
                    int64_t classes, Device device);

}  // namespace lockstep::job
