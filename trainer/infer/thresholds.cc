#include "trainer/infer/thresholds.h"

#include <algorithm>
#include <cstdlib>

namespace lockstep::job {
namespace {

constexpr int32_t kThresholdSteps = 100;
/// With fewer rows, a threshold of its own would fit their noise.
constexpr int64_t kLeastRowsForOwnThreshold = 20;

float threshold_at(int32_t step) { return static_cast<float>(step) / kThresholdSteps; }

/// The step with the highest `merit`, and of several, the nearest to `usual`.
int32_t best_step(int32_t usual, const auto& merit) {
  const auto rank = [&](int32_t step) { return std::pair(merit(step), -std::abs(step - usual)); };
  int32_t best = usual;
  for (int32_t step = 1; step < kThresholdSteps; ++step)
    best = rank(step) > rank(best) ? step : best;
  return best;
}

}  // namespace

void ScoreHistogram::add(int32_t label, float probability, bool is_right) {
  // The product may round either way, and `reaches` has the last word.
  int32_t step =
      std::min(static_cast<int32_t>(probability * kThresholdSteps) + 1, kThresholdSteps - 1);
  while (probability < threshold_at(step)) --step;
  if (step > 0)
    bins_[label * kThresholdSteps + step] += {.predicted = 1, .correct = is_right ? 1 : 0};
}

std::vector<Tally> ScoreHistogram::curve_of(int32_t label, const Tallies& tallies) const {
  std::vector<Tally> curve(kThresholdSteps);
  if (const auto found = tallies.find(label); found != tallies.end()) {
    curve.back().actual = found->second.actual;
  }
  const int32_t first = label * kThresholdSteps;
  for (auto bin = bins_.lower_bound(first);
       bin != bins_.end() && bin->first < first + kThresholdSteps; ++bin) {
    curve[bin->first - first] += bin->second;
  }
  for (int32_t step = kThresholdSteps - 2; step >= 0; --step) curve[step] += curve[step + 1];
  return curve;
}

Thresholds ScoreHistogram::choose(int32_t labels, Goal goal, Tallies& tallies) const {
  std::vector<Tally> all(kThresholdSteps);
  std::vector<double> f1_sums(kThresholdSteps);
  for (int32_t label = 0; label < labels; ++label) {
    for (size_t step = 0; const Tally& tally : curve_of(label, tallies)) {
      all[step] += tally;
      f1_sums[step++] += tally.f1();
    }
  }
  const int32_t common = best_step(kThresholdSteps / 2, [&](int32_t step) {
    return goal == Goal::kMacroF1 ? f1_sums[step] : all[step].f1();
  });

  // Predictions raise a micro F1 of F as long as more than F / 2 of them are correct.
  const double break_even = all[common].f1() / 2;
  Thresholds thresholds;
  for (int32_t label = 0; label < labels; ++label) {
    const std::vector<Tally> curve = curve_of(label, tallies);
    const auto merit = [&](int32_t step) {
      const Tally& tally = curve[step];
      if (goal == Goal::kMacroF1) return tally.f1();
      return static_cast<double>(tally.correct) - break_even * static_cast<double>(tally.predicted);
    };
    const int32_t step =
        curve[0].actual < kLeastRowsForOwnThreshold ? common : best_step(common, merit);
    thresholds.push_back(threshold_at(step));
    if (curve[step].actual + curve[step].predicted > 0) tallies[label] = curve[step];
  }
  return thresholds;
}

}  // namespace lockstep::job
