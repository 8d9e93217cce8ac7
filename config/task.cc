#include "config/task.h"

#include <algorithm>

#include "config/job.pb.h"

namespace lockstep::config {
namespace {

bool tags_words(const Job& job) {
  if (job.data().has_tagging()) return job.data().tagging();
  if (job.data().format() == Data::CONLL) return true;
  const auto may_pool = [](const Layer& layer) {
    return layer.has_sequence_pool() || layer.has_flatten() || layer.has_custom();
  };
  return !job.model().layer().empty() && std::ranges::none_of(job.model().layer(), may_pool) &&
         std::ranges::all_of(job.data().feature(), follows_words);
}

}  // namespace

bool follows_words(const Feature& feature) {
  const Text& text = feature.text();
  return feature.has_text() && text.columns_size() <= 1 && text.ngrams() <= 1 &&
         text.tokenizer() != Text::CHARACTERS;
}

Task task_of(const Job& job) {
  if (job.data().has_next_token()) return Task::kNextToken;
  if (job.model().loss() == Model::BINARY_CROSS_ENTROPY) return Task::kBinary;
  if (job.model().loss() == Model::SQUARED_ERROR) return Task::kRegression;
  if (job.model().loss() == Model::MULTI_LABEL) return Task::kMultiLabel;
  return tags_words(job) ? Task::kTagging : Task::kClasses;
}

bool is_weighted(const Job& job) {
  return job.data().has_weight() || job.data().class_weights() != Data::EQUAL;
}

bool has_validation_rows(const Job& job) {
  return job.data().has_valid() || job.data().has_valid_fraction();
}

bool scores_unseen_rows(const Job& job) {
  return has_validation_rows(job) && job.data().valid() != job.data().train();
}

uint64_t split_seed(const Job& job) {
  return job.data().has_split_seed() ? job.data().split_seed() : job.seed();
}

RunLimits limits_of(const Job& job) {
  const Train& train = job.train();
  RunLimits limits;
  if (train.has_epochs() || !train.has_max_steps()) limits.epochs = train.epochs();
  if (train.has_max_steps()) limits.steps = train.max_steps();
  return limits;
}

std::vector<std::string> best_metrics(const Job& job) {
  const std::string& name = job.train().best_metric();
  if (!has_validation_rows(job) || name == "last") return {};
  if (name != "auto") return {name};
  // A classifier's loss rises with its confidence, often long before its accuracy stops rising.
  const Task task = task_of(job);
  if (task == Task::kTagging) return {"entity_f1", "accuracy", "loss"};
  if (job.data().class_weights() == Data::BALANCED) return {"macro_f1", "loss"};
  if (task == Task::kMultiLabel) return {"micro_f1", "loss"};
  if (task == Task::kClasses) return {"accuracy", "loss"};
  return {"loss"};
}

std::vector<std::string> metric_names(Task task) {
  switch (task) {
    case Task::kClasses: return {"loss", "accuracy", "macro_f1"};
    case Task::kBinary: return {"loss", "accuracy", "macro_f1", "auc"};
    case Task::kRegression: return {"loss", "rmse"};
    case Task::kNextToken: return {"loss", "accuracy", "perplexity"};
    case Task::kMultiLabel: return {"loss", "micro_f1", "macro_f1", "precision_at_1"};
    case Task::kTagging: return {"loss", "accuracy", "entity_f1"};
  }
  return {};
}

bool higher_is_better(std::string_view metric) {
  return metric == "accuracy" || metric == "auc" || metric == "precision_at_1" ||
         metric.ends_with("_f1");
}

}  // namespace lockstep::config
