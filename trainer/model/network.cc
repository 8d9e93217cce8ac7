#include "trainer/model/network.h"
#include <algorithm>
#include "base/text.h"
#include "config/transformer.h"
#include "config/validate.h"
#include "trainer/data/labels.h"
#include "trainer/model/objective.h"
#include "trainer/nn/custom_layers.h"
#include "trainer/nn/layers.h"
#include "trainer/nn/transformer.h"
#include "trainer/ops/shape.h"

namespace lockstep::job {
namespace {

template <class Settings>
std::optional<float> init_range(const Settings& layer, const config::Model& model) {
  if (layer.has_init_range()) return static_cast<float>(layer.init_range());
  if (model.has_init_range()) return static_cast<float>(model.init_range());
  return std::nullopt;
}

std::shared_ptr<nn::Layer> make_linear(const std::string& name, const config::Linear& linear,
                                       const Surroundings& around) {
  if (!linear.has_units() && !around.sets_output_width) {
    throw InputError("needs `units`, which only the last linear layer may leave out");
  }
  const int64_t units = linear.has_units() ? linear.units() : around.output_width;
  return std::make_shared<nn::Linear>(
      name, nn::Linear::Options{
                units, parse_enum<Activation>(config::Linear::Activation_Name(linear.activation())),
                linear.bias(), init_range(linear, around.model),
                linear.has_init_bias() ? std::optional<float>(linear.init_bias()) : std::nullopt});
}

std::shared_ptr<nn::Layer> make_recurrent(const std::string& name, Cell cell,
                                          const config::Recurrent& settings,
                                          const Surroundings& around) {
  return std::make_shared<nn::Recurrent>(
      name, nn::Recurrent::Options{cell, settings.units(), settings.layers(),
                                   settings.bidirectional(), static_cast<float>(settings.dropout()),
                                   init_range(settings, around.model)});
}

std::shared_ptr<nn::Layer> make_flatten(const std::string& name, const config::Flatten& flatten,
                                        const Surroundings& around) {
  const std::optional<int64_t> length =
      flatten.has_length() ? flatten.length() : around.sequence_length;
  if (!length) {
    throw InputError(
        "its input's sequences vary in length; pool them first, or give it a `length`");
  }
  return std::make_shared<nn::Flatten>(name, *length);
}

std::shared_ptr<nn::Layer> make_custom(const std::string& name, const config::Custom& custom,
                                       const Surroundings& around) {
  std::map<std::string, std::string> options;
  for (const config::Custom::Option& option : custom.option()) {
    if (options.emplace(option.name(), option.value()).second) continue;
    throw InputError("the option {} is given twice", quote(option.name()));
  }
  return nn::make_custom_layer(custom.type(),
                               {name, around.id_counts, around.output_width, options});
}

}  // namespace

std::shared_ptr<nn::Layer> make_layer(const std::string& name, const config::Layer& layer,
                                      const Surroundings& around) {
  if (name.find('.') != std::string::npos || !checkpoint::is_model_key(name + ".")) {
    throw InputError(
        "a layer's name becomes part of its weights' keys, so it cannot hold a dot, or be "
        R"("optimizer", "ema", "best" or "carried")");
  }

  switch (layer.kind_case()) {
    case config::Layer::kEmbedding:
      return std::make_shared<nn::Embedding>(
          name, nn::Embedding::Options{around.id_counts[0].value_or(0), layer.embedding().dim(),
                                       init_range(layer.embedding(), around.model)});
    case config::Layer::kSequencePool:
      return std::make_shared<nn::SequencePool>(
          name,
          parse_enum<PoolType>(
              config::SequencePool::PoolType_Name(layer.sequence_pool().pooltype())),
          layer.sequence_pool().pad_value());
    case config::Layer::kDropout:
      return std::make_shared<nn::Dropout>(name, layer.dropout().rate());
    case config::Layer::kLinear: return make_linear(name, layer.linear(), around);
    case config::Layer::kLstm: return make_recurrent(name, Cell::kLstm, layer.lstm(), around);
    case config::Layer::kGru: return make_recurrent(name, Cell::kGru, layer.gru(), around);
    case config::Layer::kConcat: return std::make_shared<nn::Concat>(name);
    case config::Layer::kFlatten: return make_flatten(name, layer.flatten(), around);
    case config::Layer::kCustom: return make_custom(name, layer.custom(), around);
    case config::Layer::kTransformer:
      return std::make_shared<nn::Transformer>(
          name, nn::Transformer::Options{layer.transformer(), around.id_counts[0].value_or(0),
                                         around.training_length});
    case config::Layer::KIND_NOT_SET: break;
  }
  throw InputError("has no kind");
}

namespace {

/// Says in the config's terms what the ops would say in theirs.
void check_inputs(const config::Layer& layer, const std::string& name, const Spec& input) {
  if (layer.has_custom() || layer.has_transformer()) return;
  if (layer.has_embedding() != (input.dtype == DType::kI32)) {
    throw InputError("{} {}", quote(name),
                     layer.has_embedding()
                         ? "is not a feature of text or ids, which an embedding's input must be"
                         : "holds ids, which must go through an embedding first");
  }
  if ((layer.has_lstm() || layer.has_gru() || layer.has_sequence_pool()) && input.levels.empty()) {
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
  if (output.rows != labels.rows && task == config::Task::kTagging) {
    throw InputError(
        "must give a row for each word, to tag it. Pool a feature with `char_ngrams` once, which "
        "makes a word of its pieces, and pool no other");
  }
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
                     width > 1 && task != config::Task::kNextToken
                         ? fmt::format("there are {} labels", width)
                         : fmt::format("the loss needs {}", width));
  }
}

/// The columns of an `ids` feature are sequences of one length. Rows that are in no sequence are
/// as good as sequences of one.
std::optional<int64_t> sequence_length(const Spec& input, const config::Data& settings,
                                       const Tensors& features) {
  if (input.levels.empty()) return 1;
  for (int i = 0; i < settings.feature_size(); ++i) {
    const OffsetLevels& levels = features[i].spec().levels;
    if (settings.feature(i).has_ids() && levels.size() == 2 &&
        levels.front() == input.levels.back())
      return settings.feature(i).ids().columns_size();
  }
  return std::nullopt;
}

bool may_set_width(const config::Layer& layer) { return layer.has_linear() || layer.has_custom(); }

void tie_weights(nn::Layer& linear, const nn::Layer& embedding) {
  const Tensor table = embedding.state().front().tensor;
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

Network::Network(const config::LoadedJob& config, const data::Summary& summary,
                 const data::Batch& empty_batch)
    : LayerOf("model"),
      feature_count_(empty_batch.features.size()),
      task_(config::task_of(config.job)),
      is_weighted_(config::is_weighted(config.job)) {
  const config::Job& job = config.job;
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
    if (const auto& windows = job.data().next_token(); windows.shuffle())
      around.training_length = windows.window();
    around.output_width = output_width(task_, summary);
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
    if (recurrent != nullptr && task_ == config::Task::kNextToken &&
        !config::has_separate_windows(job)) {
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
      check_output(values.back().spec(), empty_batch.labels.spec(), task_,
                   output_width(task_, summary));
    } catch (const Error& error) {
      throw Error(error.code(),
                  config.origins.error(fmt::format("model.layer[{}]", i), error.what()).what());
    }
  }
  const config::Layer& last = *layers.rbegin();
  takes_labels_ = task_ == config::Task::kNextToken &&
                  !config::transformer_layers(job.model()).empty() && last.has_linear() &&
                  last.linear().activation() == config::Linear::NONE;
  if (parameters().empty()) throw config.origins.error("model", "has no weights to train");
}

Tensors Network::Stage::inputs_among(const Tensors& values) const {
  Tensors chosen;
  for (const size_t index : inputs) chosen.push_back(values[index]);
  return chosen;
}

Tensors Network::forward(const Tensors& inputs) {
  const size_t expected = feature_count_ + carried_widths_.size();
  const bool has_labels = takes_labels_ && inputs.size() == expected + 1;
  if (inputs.size() != expected && !has_labels)
    throw InputError("the model takes {} inputs, not {}", expected, inputs.size());
  auto next_state = inputs.begin() + static_cast<int64_t>(feature_count_);
  Tensors values(inputs.begin(), next_state);
  Tensors outputs(1);
  for (const Stage& stage : stages_) {
    Tensors arguments = stage.inputs_among(values);
    if (has_labels && &stage == &stages_.back())
      return child(stage.layer)({arguments[0], inputs.back()});
    if (stage.carries_state) arguments.push_back(*next_state++);
    const Tensors results = child(stage.layer)(arguments);
    values.push_back(results.at(0));
    if (stage.carries_state) outputs.push_back(results.at(1));
  }
  outputs.front() = values.back();
  return outputs;
}

Tensors Network::losses(const Tensors& inputs_and_targets) {
  if (takes_labels_) return (*this)(inputs_and_targets);
  const auto targets = inputs_and_targets.end() - (is_weighted_ ? 2 : 1);
  Tensors outputs = (*this)({inputs_and_targets.begin(), targets});
  outputs[0] = losses_of(task_, outputs[0], targets[0], is_weighted_ ? targets[1] : Tensor());
  outputs.insert(outputs.begin(), sum_rows(outputs[0]));
  return outputs;
}

}  // namespace lockstep::job
