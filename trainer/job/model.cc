#include "trainer/job/model.h"

#include <algorithm>

#include "base/text.h"
#include "config/validate.h"
#include "trainer/data/label_scale.h"
#include "trainer/job/make_layer.h"
#include "trainer/job/objective.h"
#include "trainer/nn/recurrent.h"

namespace lockstep::job {
namespace {

/// Says in the config's terms what the ops would say in theirs.
void check_inputs(const config::Layer& layer, const std::string& name, const Spec& input) {
  if (layer.has_custom()) return;
  if (layer.has_embedding() != (input.dtype == DType::kI32)) {
    throw InputError("{} {}", quote(name),
                     layer.has_embedding()
                         ? "is not a feature of text or ids, which an embedding's input must be"
                         : "holds ids, which must go through an embedding first");
  }
  if ((layer.has_lstm() || layer.has_gru() || layer.has_sequence_pool()) && input.lod.empty()) {
    throw InputError("needs a row for each token, but {} is already pooled to one for each example",
                     quote(name));
  }
}

void check_concatenated(const Tensors& inputs, const std::vector<std::string>& names) {
  for (size_t i = 1; i < inputs.size(); ++i) {
    if (inputs[i].spec().rows == inputs[0].spec().rows) continue;
    throw InputError(
        "{} and {} have different rows; pool or flatten each to one row for each example",
        quote(names[0]), quote(names[i]));
  }
}

void check_output(const Spec& output, const Spec& labels, config::Task task, int64_t width) {
  if (output.rows != labels.rows) {
    throw InputError(
        "{}", task == config::Task::kNextToken
                  ? "gives a row for each sequence, but a language model needs one for "
                    "each token; leave out pooling and flattening"
                  : "gives a row for each token, but the loss needs one for each example; add a "
                    "sequence_pool layer, or `flatten` after one");
  }
  if (output.row_shape != Shape{width}) {
    throw InputError("gives {} values, but {}; end with `layer {{ linear {{}} }}`", output.width(),
                     task == config::Task::kClasses ? fmt::format("there are {} labels", width)
                                                    : fmt::format("the loss needs {}", width));
  }
}

/// The columns of an `ids` feature are sequences of one length. Rows that are in no sequence are
/// as good as sequences of one.
std::optional<int64_t> sequence_length(const Spec& input, const config::Data& settings,
                                       const Tensors& features) {
  if (input.lod.empty()) return 1;
  for (int i = 0; i < settings.feature_size(); ++i) {
    const Lod& lod = features[i].spec().lod;
    if (lod.size() == 2 && lod.front() == input.lod.back())
      return settings.feature(i).ids().columns_size();
  }
  return std::nullopt;
}

bool may_set_width(const config::Layer& layer) { return layer.has_linear() || layer.has_custom(); }

void tie_weights(nn::Layer& linear, const nn::Layer& embedding) {
  const Tensor table = embedding.parameters().front().tensor;
  const Shape needed = linear.parameters().front().tensor.shape();
  if (needed != table.shape()) {
    throw InputError(
        "has {} units and {} inputs, so it cannot share the table of {}, which has {} "
        "ids and a dim of {}",
        needed[0], needed[1], quote(embedding.name()), table.rows(), table.width());
  }
  linear.replace_tensor("weight", table);
}

}  // namespace

Model::Model(const config::LoadedJob& config, const data::Summary& summary,
             const data::Batch& empty_batch)
    : LayerOf("model"), feature_count_(empty_batch.features.size()) {
  const config::Job& job = config.job;
  const config::Task task = config::task_of(job);
  const auto& layers = job.model().layer();
  std::vector<std::string> names;
  for (const config::Feature& feature : job.data().feature()) names.push_back(feature.name());
  const std::vector<std::string> layer_names = config::layer_names(job.model());

  seek({.seed = job.seed()});
  Tensors values = empty_batch.features;
  const auto add_stage = [&](int i) {
    Stage stage{};
    for (const std::string& input : config::layer_inputs(job, i)) {
      stage.inputs.push_back(index_of_name(input, names));
      check_inputs(layers[i], input, values[stage.inputs.back()].spec());
    }
    const Tensors inputs = stage.inputs_among(values);
    if (layers[i].has_concat()) {
      check_concatenated(inputs, config::layer_inputs(job, i));
    } else if (!layers[i].has_custom()) {
      nn::only_input(inputs);
    }
    Surroundings around{job.model()};
    around.sequence_length = sequence_length(inputs[0].spec(), job.data(), values);
    for (const size_t input : stage.inputs) {
      around.id_counts.emplace_back();
      if (input >= feature_count_ || values[input].dtype() != DType::kI32) continue;
      around.id_counts.back() = data::id_count(job.data(), summary, static_cast<int>(input));
    }
    around.output_width = output_width(task, summary);
    around.sets_output_width = std::none_of(layers.begin() + i + 1, layers.end(), may_set_width);
    stage.layer = add_child(
        make_layer(layer_names[i], data::layer_to_build(job.model(), i, summary), around));
    nn::Layer& layer = child(stage.layer);
    const Tensors outputs = layer(inputs);
    if (outputs.empty()) throw InputError("gives no output");
    values.push_back(outputs[0]);
    output_specs_.push_back(outputs[0].spec());
    names.push_back(layer_names[i]);

    if (const config::Linear& linear = layers[i].linear(); linear.has_tied_to()) {
      tie_weights(layer, child(stages_[index_of_name(linear.tied_to(), layer_names)].layer));
    }
    const auto* recurrent = dynamic_cast<const nn::Recurrent*>(&layer);
    if (recurrent != nullptr && task == config::Task::kNextToken) {
      stage.carries_state = true;
      carrier_names_.push_back(layer.name());
      carried_widths_.push_back(recurrent->state_width());
    }
    stages_.push_back(stage);
  };

  for (int i = 0; i < layers.size(); ++i) {
    try {
      add_stage(i);
      if (i + 1 < layers.size()) continue;
      check_output(values.back().spec(), empty_batch.labels.spec(), task,
                   output_width(task, summary));
    } catch (const Error& error) {
      throw Error(error.code(),
                  config.origins.error(fmt::format("model.layer[{}]", i), error.what()).what());
    }
  }
  if (parameters().empty()) throw config.origins.error("model", "has no weights to train");
}

Tensors Model::Stage::inputs_among(const Tensors& values) const {
  Tensors chosen;
  for (const size_t index : inputs) chosen.push_back(values[index]);
  return chosen;
}

Tensors Model::forward(const Tensors& inputs) {
  if (const size_t expected = feature_count_ + carried_widths_.size(); inputs.size() != expected) {
    throw InputError("the model takes {} inputs, not {}", expected, inputs.size());
  }
  auto next_state = inputs.begin() + static_cast<int64_t>(feature_count_);
  Tensors values(inputs.begin(), next_state);
  Tensors outputs(1);
  for (const Stage& stage : stages_) {
    Tensors arguments = stage.inputs_among(values);
    if (stage.carries_state) arguments.push_back(*next_state++);
    const Tensors results = child(stage.layer)(arguments);
    values.push_back(results.at(0));
    if (stage.carries_state) outputs.push_back(results.at(1));
  }
  outputs.front() = values.back();
  return outputs;
}

}  // namespace lockstep::job
