#pragma once

#include <vector>

#include "base/group.h"
#include "base/run_status.h"
#include "config/task.h"
#include "trainer/tensor/tensor.h"

namespace lockstep::job {

struct Evaluation {
  /// For a language model, tokens.
  int64_t examples = 0;
  /// Those of them whose label the model does not know.
  int64_t unknown_labels = 0;
  /// Those of config::metric_names, without `auc` unless both labels occur.
  Metrics metrics;
};

/// Adds up how a model does on batches.
class Scoreboard {
 public:
  Scoreboard(config::Task task, int64_t classes) : task_(task), tallies_(classes) {}

  int64_t classes() const { return std::ssize(tallies_); }

  void add(const Tensor& output, const Tensor& labels);
  /// Takes in the batches of all ranks, in rank order. Collective.
  void merge(Group& group);
  Evaluation result();

 private:
  struct Tally {
    int64_t actual = 0;
    int64_t predicted = 0;
    int64_t correct = 0;
  };
  struct BatchTotal {
    double loss = 0;
    int64_t examples = 0;
    int64_t unknown_labels = 0;
  };

  void tally(int32_t predicted, int32_t actual);

  config::Task task_;
  std::vector<Tally> tallies_;
  std::vector<BatchTotal> batches_;
  /// For a binary label: the logits of the examples that have each.
  std::vector<float> negatives_;
  std::vector<float> positives_;
};

}  // namespace lockstep::job
