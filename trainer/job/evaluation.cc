#include "trainer/job/evaluation.h"

#include <numeric>

#include "base/bytes.h"
#include "base/text.h"
#include "trainer/data/sampler.h"
#include "trainer/ops/cross_entropy.h"
#include "trainer/ops/softmax.h"

namespace lockstep::job {
namespace {

constexpr int64_t kEvaluationBatch = 256;

struct ClassTally {
  int64_t actual = 0;
  int64_t predicted = 0;
  int64_t correct = 0;
};

Metrics summarize(double loss_sum, const std::vector<ClassTally>& tallies, int64_t examples) {
  double labelled = 0;
  double correct = 0;
  double f1_sum = 0;
  double classes_seen = 0;
  for (const ClassTally& tally : tallies) {
    if (tally.actual + tally.predicted == 0) continue;
    labelled += static_cast<double>(tally.actual);
    correct += static_cast<double>(tally.correct);
    f1_sum += 2 * static_cast<double>(tally.correct) /
              static_cast<double>(tally.actual + tally.predicted);
    ++classes_seen;
  }
  return {{"loss", loss_sum / labelled},
          {"accuracy", correct / static_cast<double>(examples)},
          {"macro_f1", f1_sum / classes_seen}};
}

}  // namespace

compile::Function make_scorer(nn::Layer& model, const Execution& execution) {
  const compile::Function score =
      execution.for_evaluation("evaluation", [&model](const Tensors& inputs) {
        const Tensor logits = model({inputs.begin(), inputs.end() - 1})[0];
        return Tensors{cross_entropy(logits, inputs.back()), argmax(logits)};
      });
  return [&model, score](const Tensors& inputs) {
    model.set_training(false);
    return score(inputs);
  };
}

Evaluation evaluate(Group& group, const compile::Function& scorer, const data::Dataset& rows,
                    int64_t classes, Device device) {
  const int64_t batches = (rows.size() + kEvaluationBatch - 1) / kEvaluationBatch;
  const data::Range mine = data::share_of(batches, group.rank(), group.size());
  std::vector<double> batch_losses;
  std::vector<ClassTally> tallies(classes);
  for (int64_t index = mine.begin; index < mine.end; ++index) {
    const int64_t first = index * kEvaluationBatch;
    std::vector<int64_t> examples(std::min(kEvaluationBatch, rows.size() - first));
    std::iota(examples.begin(), examples.end(), first);
    const data::Batch batch = rows.batch(examples, device);
    const Tensors scores = scorer(batch.flatten());

    const std::vector<float> losses = scores[0].to_vector<float>();
    batch_losses.push_back(std::accumulate(losses.begin(), losses.end(), 0.0));
    const std::vector<int32_t> labels = batch.labels.to_vector<int32_t>();
    const std::vector<int32_t> predictions = scores[1].to_vector<int32_t>();
    for (size_t i = 0; i < labels.size(); ++i) {
      ++tallies[predictions[i]].predicted;
      if (labels[i] == data::Dataset::kUnknownLabel) continue;
      ++tallies[labels[i]].actual;
      if (labels[i] == predictions[i]) ++tallies[labels[i]].correct;
    }
  }

  batch_losses = load_all<double>(join(group.exchange(bytes_of(batch_losses)), ""));
  std::vector<ClassTally> totals(classes);
  for (const std::string& message : group.exchange(bytes_of(tallies))) {
    for (int64_t i = 0; i < classes; ++i) {
      const auto tally = load<ClassTally>(message, i);
      totals[i] = {totals[i].actual + tally.actual, totals[i].predicted + tally.predicted,
                   totals[i].correct + tally.correct};
    }
  }
  const double loss_sum = std::accumulate(batch_losses.begin(), batch_losses.end(), 0.0);
  return {rows.size(), summarize(loss_sum, totals, rows.size())};
}

}  // namespace lockstep::job
