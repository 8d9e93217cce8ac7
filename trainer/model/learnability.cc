#include "trainer/model/learnability.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "base/text.h"
#include "config/tables.h"
#include "config/task.h"
#include "config/validate.h"
#include "trainer/data/labels.h"

namespace lockstep::job {
namespace {

/// The cause, by the path of the field at fault.
using Obstacles = std::map<std::string, std::string>;

void check_output_layer(const config::Job& job, const data::Summary& summary, Obstacles& found) {
  const int index = data::output_layer(job.model());
  const config::Linear& linear = job.model().layer(index).linear();
  const std::string path = fmt::format("model.layer[{}].linear", index);
  const config::Task task = config::task_of(job);
  if (linear.has_tied_to() && task != config::Task::kNextToken) {
    found[path + ".tied_to"] =
        "would score each label with the row of an unrelated id, since labels are numbered by "
        "themselves; only a language model can tie its output to its table";
  }

  const config::Linear::Activation activation = linear.activation();
  if (activation == config::Linear::NONE) return;
  if (task != config::Task::kRegression) {
    found[path + ".activation"] =
        "would squash the scores, since the loss adds its own sigmoid or softmax; leave it out";
    return;
  }
  const double lowest = activation == config::Linear::TANH ? -1 : 0;
  const double highest = activation == config::Linear::RELU ? HUGE_VAL : 1;
  const data::Summary::LabelStatistics& labels = summary.label_statistics();
  const auto& layers = job.model().layer();
  const bool is_pooled = std::any_of(layers.begin() + index, layers.end(),
                                     [](const auto& layer) { return layer.has_sequence_pool(); });
  if (!is_pooled && (labels.lowest() < lowest || labels.highest() > highest)) {
    found[path + ".activation"] =
        fmt::format("gives values from {} to {}, and the labels go from {:g} to {:g}; leave it out",
                    lowest, highest, labels.lowest(), labels.highest());
  }
}

/// Labels that all round to a few floats would be learned without an error to show for it.
void check_labels_differ_as_floats(const config::Job& job, const data::Summary& summary,
                                   Obstacles& found) {
  constexpr double kLeastSpread = 100 * std::numeric_limits<float>::epsilon();
  const data::Summary::LabelStatistics& labels = summary.label_statistics();
  const double spread = labels.highest() - labels.lowest();
  if (spread == 0 || spread >= kLeastSpread * std::abs(labels.highest()) ||
      data::label_freedom(job.model()) == data::LabelFreedom::kScaleAndShift) {
    return;
  }
  found[fmt::format("model.layer[{}]", data::output_layer(job.model()))] = fmt::format(
      "cannot tell labels from {} to {} apart in 32 bits; end with `layer {{ linear {{}} }}`, "
      "which learns them less their mean",
      labels.lowest(), labels.highest());
}

void check_features(const config::Job& job, Obstacles& found) {
  std::set<std::string> inputs;
  for (int i = 0; i < job.model().layer_size(); ++i) {
    std::ranges::copy(config::layer_inputs(job, i), std::inserter(inputs, inputs.end()));
  }
  for (int i = 0; i < job.data().feature_size(); ++i) {
    const std::string& name = job.data().feature(i).name();
    const config::Feature& feature = job.data().feature(i);
    if (feature.text().buckets() == 1 || feature.ids().buckets() == 1) {
      found[fmt::format("data.feature[{}].{}.buckets", i, feature.has_text() ? "text" : "ids")] =
          "is 1, so all values would look alike";
    }
    if (inputs.contains(name)) continue;
    found[fmt::format("data.feature[{}]", i)] = fmt::format(
        "no layer reads the feature {}; name it as a layer's `input`, or remove it", quote(name));
  }
}

bool starts_at_zero(const config::Layer& layer, const config::Model& model) {
  const auto is_zero = [&](const auto& kind) {
    return kind.has_init_range() ? kind.init_range() == 0
                                 : model.has_init_range() && model.init_range() == 0;
  };
  if (layer.has_embedding()) return is_zero(layer.embedding());
  if (layer.has_linear()) return is_zero(layer.linear()) && !layer.linear().has_tied_to();
  if (layer.has_lstm()) return is_zero(layer.lstm());
  return layer.has_gru() && is_zero(layer.gru());
}

/// Of two layers of zeros in a row, each makes the other's gradient zero, for good.
void check_gradients_flow(const config::Job& job, Obstacles& found) {
  const std::vector<std::string> names = config::layer_names(job.model());
  std::set<std::string> zeros;
  for (int i = 0; i < job.model().layer_size(); ++i) {
    const config::Layer& layer = job.model().layer(i);
    const bool reads_zeros = std::ranges::all_of(
        config::layer_inputs(job, i), [&](const auto& input) { return zeros.contains(input); });
    const bool is_zero =
        starts_at_zero(job.model().layer(config::table_owner(job.model(), i)), job.model());
    const bool has_bias = layer.linear().init_bias() != 0;
    const bool is_dead = layer.linear().activation() == config::Linear::RELU && !has_bias;
    if (is_zero && (reads_zeros || is_dead)) {
      found[fmt::format("model.layer[{}]", i)] = fmt::format(
          "starts with weights of 0, and {}, so no gradient would ever reach them; raise an "
          "`init_range`",
          reads_zeros ? "so does the layer that it reads" : "RELU is flat there");
    }
    if (reads_zeros && (layer.has_dot() || layer.has_interact())) {
      found[fmt::format("model.layer[{}]", i)] =
          "multiplies inputs that all start at 0, so no gradient would ever reach them; raise an "
          "`init_range`";
    }
    if (data::has_no_weights(layer) ? reads_zeros : is_zero && !has_bias) zeros.insert(names[i]);
  }
}

/// A causal transformer's first row knows the first token alone.
void check_pools_see_the_text(const config::Job& job, Obstacles& found) {
  const std::vector<std::string> names = config::layer_names(job.model());
  std::set<std::string> causal;
  for (int i = 0; i < job.model().layer_size(); ++i) {
    const config::Layer& layer = job.model().layer(i);
    const bool reads_causal = std::ranges::all_of(
        config::layer_inputs(job, i), [&](const auto& input) { return causal.contains(input); });
    if (reads_causal && layer.has_sequence_pool() &&
        layer.sequence_pool().pooltype() == config::SequencePool::FIRST) {
      found[fmt::format("model.layer[{}].sequence_pool.pooltype", i)] =
          "is FIRST, and in GPT2 and LLAMA the first token sees no other; use LAST or AVERAGE";
    }
    if (layer.has_transformer() ? layer.transformer().architecture() != config::Transformer::BERT
                                : reads_causal && (layer.has_linear() || layer.has_dropout())) {
      causal.insert(names[i]);
    }
  }
}

void check_lists_are_split(const config::Job& job, const data::Summary& summary, Obstacles& found) {
  if (config::task_of(job) != config::Task::kMultiLabel) return;
  const std::set<std::string> labels(summary.label().begin(), summary.label().end());
  const auto is_label = [&](const std::string& part) { return labels.contains(part); };
  for (const std::string& label : labels) {
    if (const auto fault = data::fault_of_unsplit(label, job.data(), is_label)) {
      found["data.label"] = *fault + ", or data.exact_labels if it is one label";
      return;
    }
  }
}

Obstacles obstacles_of(const config::Job& job, const data::Summary& summary) {
  Obstacles found;
  if (static_cast<float>(job.optimizer().learning_rate()) == 0) {
    found["optimizer.learning_rate"] = "is 0, so no weight would change";
  }
  const config::Task task = config::task_of(job);
  if ((task == config::Task::kClasses || task == config::Task::kTagging) &&
      summary.label_size() == 1) {
    found["data.label"] = fmt::format("is {} in every training row, so there is nothing to learn",
                                      quote(summary.label(0)));
  }
  if (!job.model().has_loss() && data::look_like_amounts(summary.label(), summary.examples())) {
    found["data.label"] = fmt::format(
        "has {} different numbers; set model.loss to SQUARED_ERROR to predict a number, or to "
        "CROSS_ENTROPY to take each for a class",
        summary.label_size());
  }
  const data::Summary::LabelStatistics& numbers = summary.label_statistics();
  if (summary.has_label_statistics() && numbers.lowest() == numbers.highest()) {
    found["data.label"] =
        fmt::format("is {} in every training row, so there is nothing to learn", numbers.lowest());
  }
  check_lists_are_split(job, summary, found);
  check_labels_differ_as_floats(job, summary, found);
  check_output_layer(job, summary, found);
  check_features(job, found);
  check_gradients_flow(job, found);
  check_pools_see_the_text(job, found);
  return found;
}

}  // namespace

void check_can_learn(const config::LoadedJob& config, const data::Summary& summary,
                     const config::Job* before) {
  const Obstacles old = before != nullptr ? obstacles_of(*before, summary) : Obstacles();
  for (const auto& [path, cause] : obstacles_of(config.job, summary)) {
    if (!old.contains(path)) throw config.origins.error(path, cause);
  }
}

}  // namespace lockstep::job
