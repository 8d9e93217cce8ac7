#include "trainer/init/model.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/wording.h"
#include "config/validate.h"
#include "trainer/init/config_text.h"

namespace lockstep::init {
namespace {

void add_dropout(double rate, config::Model& model) {
  model.add_layer()->mutable_dropout()->set_rate(rate);
}

void add_hidden_layer(int32_t units, config::Model& model) {
  config::Linear& linear = *model.add_layer()->mutable_linear();
  linear.set_units(units);
  linear.set_activation(config::Linear::RELU);
}

/// Layers and features share one space of names, and a vector has whatever name its column has.
std::string unclaimed(std::string name, const config::Data& settings) {
  while (std::ranges::count(settings.feature(), name, &config::Feature::name) > 0) name += '_';
  return name;
}

/// Adds the layers that make one row of each example's ids.
void add_pooled_embedding(const config::Feature& feature, config::Model& model) {
  config::Layer& embedding = *model.add_layer();
  embedding.add_input(feature.name());
  const int columns = feature.ids().columns_size();
  const int32_t id_dim = columns > 50 ? 8 : 16;
  embedding.mutable_embedding()->set_dim(feature.has_text() ? 64 : id_dim);
  model.add_layer()->mutable_sequence_pool()->set_pooltype(config::SequencePool::AVERAGE);
  if (columns > 1) model.add_layer()->mutable_flatten();
}

/// Returns what the next layer must name as its input, if that is not the layer before.
std::optional<std::string> add_inputs_side_by_side(config::Job& job) {
  config::Model& model = *job.mutable_model();
  const bool has_several = job.data().feature_size() > 1;
  std::vector<std::string> inputs;
  for (const config::Feature& feature : job.data().feature()) {
    inputs.push_back(feature.name());
    if (feature.has_numbers()) continue;
    add_pooled_embedding(feature, model);
    if (!has_several) return std::nullopt;
    inputs.back() = unclaimed(feature.name() + "_pooled", job.data());
    model.mutable_layer()->rbegin()->set_name(inputs.back());
  }
  if (!has_several) return inputs[0];
  config::Layer& concat = *model.add_layer();
  concat.mutable_input()->Add(inputs.begin(), inputs.end());
  concat.mutable_concat();
  return std::nullopt;
}

void avoid_features_names(config::Job& job) {
  for (int i = 0; const std::string& name : config::layer_names(job.model())) {
    const std::string free = unclaimed(name, job.data());
    if (free != name) job.mutable_model()->mutable_layer(i)->set_name(free);
    ++i;
  }
}

void use_adam(double learning_rate, config::Job& job) {
  config::Optimizer& optimizer = *job.mutable_optimizer();
  optimizer.mutable_adam();
  optimizer.set_learning_rate(learning_rate);
  optimizer.mutable_schedule()->mutable_linear();
}

double two_digits(double value) { return std::stod(fmt::format("{:.2g}", value)); }

/// Labels are not rescaled, and Adam moves a weight by about the learning rate in a step. That
/// would never reach a label in the thousands, and would drown one in the thousandths. A last layer
/// that starts at the label's mean and spread leaves the earlier layers a problem of size one.
void scale_to_label(const Profile& label, int32_t inputs, Proposal& proposal) {
  const double size = std::max(label.deviation(), 1e-6);
  use_adam(two_digits(std::min(size, 0.01)), proposal.job);
  config::Model& model = *proposal.job.mutable_model();
  config::Linear& last = *model.mutable_layer()->rbegin()->mutable_linear();
  last.set_init_range(two_digits(size / std::sqrt(inputs)));
  last.set_init_bias(std::stod(fmt::format("{:.7g}", label.mean())));
  proposal.explain(
      fmt::format("model.layer[{}]", model.layer_size() - 1),
      fmt::format("Starts at the label's scale: its mean is {:.4g} and its deviation {:.4g}.",
                  label.mean(), label.deviation()));
}

struct PaceForSize {
  /// In rows or tokens.
  int64_t up_to;
  int32_t batch_size;
  int32_t epochs;
};

constexpr PaceForSize kPacesByRows[] = {{500, 16, 8},          {2'000, 32, 8},
                                        {50'000, 64, 8},       {1'000'000, 256, 4},
                                        {10'000'000, 1024, 2}, {INT64_MAX, 2048, 1}};
constexpr PaceForSize kPacesByTokens[] = {{5'000, 4, 10},
                                          {200'000, 16, 10},
                                          {2'000'000, 32, 6},
                                          {20'000'000, 64, 2},
                                          {INT64_MAX, 128, 1}};

/// Embeddings fit their rows within some hundred steps. Numbers take longer, as inputs or labels.
int64_t least_steps(const config::Job& job) {
  const bool has_only_numbers =
      std::ranges::all_of(job.data().feature(), &config::Feature::has_numbers);
  return has_only_numbers || job.model().loss() == config::Model::SQUARED_ERROR ? 3'000 : 400;
}

/// Each of a batch's rows covers `span` of the `size`. A small file gets more epochs.
void set_pace(std::span<const PaceForSize> paces, int64_t size, int64_t span, Proposal& proposal) {
  constexpr int64_t kMostEpochs = 100;
  const PaceForSize& pace = *std::ranges::lower_bound(paces, size, {}, &PaceForSize::up_to);
  const int64_t steps = 1 + size / (pace.batch_size * span);
  config::Train& train = *proposal.job.mutable_train();
  train.set_batch_size(pace.batch_size);
  train.set_epochs(static_cast<int32_t>(
      std::clamp<int64_t>(least_steps(proposal.job) / steps, pace.epochs, kMostEpochs)));
}

void keep_best_model(const std::string& metric, Proposal& proposal) {
  const config::Data& settings = proposal.job.data();
  if (!settings.has_valid() && !settings.has_valid_fraction()) return;
  proposal.job.mutable_train()->set_best_metric(metric);
  proposal.explain("train.best_metric",
                   "Later epochs may overfit, so the best one's model is kept.");
}

}  // namespace

void add_network(const Profile& label, int64_t rows, Proposal& proposal) {
  config::Job& job = proposal.job;
  config::Model& model = *job.mutable_model();
  const bool is_regression = model.loss() == config::Model::SQUARED_ERROR;
  const bool has_text = job.data().feature(0).has_text();
  const std::optional<std::string> input = add_inputs_side_by_side(job);
  const int32_t units = rows > 100'000 ? 128 : 64;
  if (has_text && job.data().feature_size() == 1 && !is_regression) {
    proposal.explain("model", "The mean of the text's embeddings, and a linear classifier.");
    add_dropout(0.1, model);
  } else {
    proposal.explain("model", "One row of numbers for each example, and two hidden layers.");
    add_hidden_layer(2 * units, model);
    if (input) model.mutable_layer()->rbegin()->add_input(*input);
    add_hidden_layer(units, model);
  }
  model.add_layer()->mutable_linear();
  avoid_features_names(job);
  if (is_regression) {
    scale_to_label(label, units, proposal);
  } else {
    use_adam(has_text ? 0.01 : 0.003, job);
  }
}

void add_language_network(int64_t tokens, Proposal& proposal) {
  config::Model& model = *proposal.job.mutable_model();
  const int32_t width = tokens > 200'000 ? 200 : 128;
  proposal.explain("model", "An LSTM, whose output layer shares the table of embeddings.");
  model.set_init_range(0.1);
  config::Layer& embedding = *model.add_layer();
  embedding.set_name("words");
  embedding.mutable_embedding()->set_dim(width);
  add_dropout(0.2, model);
  model.add_layer()->mutable_lstm()->set_units(width);
  add_dropout(0.2, model);
  model.add_layer()->mutable_linear()->set_tied_to(embedding.name());
  use_adam(0.005, proposal.job);
  proposal.job.mutable_optimizer()->set_clip_norm(1);
}

void hold_out_rows(const Rehearsal& found, Proposal& proposal) {
  config::Data& settings = *proposal.job.mutable_data();
  if (settings.has_valid()) return;
  int64_t largest_class = 0;
  for (const auto& [label, rows] : found.labels) largest_class = std::max(largest_class, rows);
  largest_class = found.coverage.scaled(largest_class);
  int64_t one_in = found.rows() < 1'000 || largest_class < 100 ? 5 : 10;
  if (found.rows() > 1'000'000 && largest_class > 1'000)
    one_in = found.rows() > 5'000'000 ? 100 : 50;
  // A label's first row stays in training, and one is held out of each full run after it.
  if (largest_class <= one_in + 1) {
    proposal.warn("data", "There are too few rows to hold any out, so the model is not evaluated.");
    return;
  }
  settings.set_valid_fraction(1.0 / static_cast<double>(one_in));
  proposal.tell(
      "data.valid_fraction",
      fmt::format("Holds out one in {} of {}{}, to measure the model on.", one_in,
                  found.coverage.is_whole() ? "the " : "about ", counted(found.rows(), "row")));
}

void pace_by_rows(int64_t rows, Proposal& proposal) {
  set_pace(kPacesByRows, rows, 1, proposal);
  // A linear classifier of text gains accuracy to the end, even while its loss rises.
  const bool has_hidden_layers =
      std::ranges::any_of(proposal.job.model().layer(),
                          [](const config::Layer& layer) { return layer.linear().has_units(); });
  if (has_hidden_layers) keep_best_model("loss", proposal);
}

void pace_by_tokens(int64_t tokens, Proposal& proposal) {
  set_pace(kPacesByTokens, tokens, proposal.job.data().next_token().window(), proposal);
  keep_best_model("perplexity", proposal);
}

}  // namespace lockstep::init
