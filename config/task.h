#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::config {

class Feature;
class Job;

/// What a job predicts. It follows from the loss, `data.next_token` and `data.tagging`.
enum class Task { kClasses, kBinary, kRegression, kNextToken, kMultiLabel, kTagging };

Task task_of(const Job& job);

/// Whether it has one value for each word of a sentence, as tagging needs.
bool follows_words(const Feature& feature);

/// Whether a row's label is a list.
inline bool has_label_lists(Task task) {
  return task == Task::kMultiLabel || task == Task::kTagging;
}

/// Whether some labels count for more than others in training.
bool is_weighted(const Job& job);

bool has_validation_rows(const Job& job);
/// False too if `data.valid` is `data.train` letter for letter, which asks for the training rows'
/// scores after each epoch.
bool scores_unseen_rows(const Job& job);
/// What decides which rows `data.valid_fraction` holds out.
uint64_t split_seed(const Job& job);

/// A run ends with whichever of these it reaches first.
struct RunLimits {
  static constexpr int64_t kNone = INT64_MAX;

  int64_t epochs = kNone;
  int64_t steps = kNone;
};

RunLimits limits_of(const Job& job);

/// The metrics by which the run chooses its best weights: each breaks the ties of those before it.
/// One that the evaluations lack is passed over. Empty if its model is the last weights.
std::vector<std::string> best_metrics(const Job& job);

/// The metrics that an evaluation reports.
std::vector<std::string> metric_names(Task task);
bool higher_is_better(std::string_view metric);

}  // namespace lockstep::config
