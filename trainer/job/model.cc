#include "trainer/job/model.h"

#include <algorithm>

#include "base/text.h"
#include "checkpoint/lazy_average.h"
#include "config/validate.h"
#include "trainer/nn/layers.h"
#include "trainer/nn/recurrent.h"

namespace lockstep::job {
namespace {

/// What a layer's constructor needs to know beyond its own settings.
struct Surroundings {
  const config::Model& model;
  /// How many ids its input has, if that is a feature.
  std::optional<int64_t> id_count;
  /// What the loss needs, if this is the last linear layer.
  std::optional<int64_t> output_width;
};

template <class Settings>
std::optional<float> init_range(const Settings& layer, const config::Model& model) {
  if (layer.has_init_range()) return static_cast<float>(layer.init_range());
  if (model.has_init_range()) return static_cast<float>(model.init_range());
  return std::nullopt;
}

std::shared_ptr<nn::Layer> make_linear(const std::string& name, const config::Linear& linear,
                                       const Surroundings& around) {
  const std::optional<int64_t> units = linear.has_units() ? linear.units() : around.output_width;
  if (!units) throw InputError("needs `units`, which only the last linear layer may leave out");
  return std::make_shared<nn::Linear>(
      name,
      nn::Linear::Options{
          *units, parse_enum<Activation>(config::Linear::Activation_Name(linear.activation())),
          linear.bias(), init_range(linear, around.model)});
}

std::shared_ptr<nn::Layer> make_recurrent(const std::string& name, Cell cell,
                                          const config::Recurrent& settings,
                                          const Surroundings& around) {
  return std::make_shared<nn::Recurrent>(
      name, nn::Recurrent::Options{cell, settings.units(), settings.layers(),
                                   settings.bidirectional(), static_cast<float>(settings.dropout()),
                                   init_range(settings, around.model)});
}

std::shared_ptr<nn::Layer> make_layer(const std::string& name, const config::Layer& layer,
                                      const Surroundings& around) {
  if (name.find('.') != std::string::npos || name + "." == checkpoint::kOptimizerPrefix ||
      name + "." == checkpoint::kAveragePrefix) {
    throw InputError(
        R"(a layer's name becomes part of its weights' keys, so it cannot hold a dot, or be "optimizer" or "ema")");
  }

  switch (layer.kind_case()) {
    case config::Layer::kEmbedding:
      return std::make_shared<nn::Embedding>(
          name, nn::Embedding::Options{around.id_count.value_or(0), layer.embedding().dim(),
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
    case config::Layer::KIND_NOT_SET: break;
  }
  throw InputError("has no kind");
}

/// Says in the config's terms what the ops would say in theirs.
void check_inputs(const config::Layer& layer, const std::string& name, const Spec& input) {
  if (layer.has_embedding() != (input.dtype == DType::kI32)) {
    throw InputError("{} {}", quote(name),
                     layer.has_embedding() ? "is not a feature, which an embedding's input must be"
                                           : "holds ids, which must go through an embedding first");
  }
  if ((layer.has_lstm() || layer.has_gru() || layer.has_sequence_pool()) && input.lod.empty()) {
    throw InputError("needs a row for each token, but {} is already pooled to one for each example",
                     quote(name));
  }
}

void check_output(const Spec& output, const data::Batch& batch, int64_t classes) {
  if (output.rows != batch.labels.spec().rows) {
    throw InputError(
        "gives a row for each token, but the loss needs one for each example; add a "
        "sequence_pool layer");
  }
  if (output.row_shape != Shape{classes}) {
    throw InputError("gives {} values, but there are {} labels; end with `layer {{ linear {{}} }}`",
                     output.width(), classes);
  }
}

}  // namespace

Model::Model(const config::LoadedJob& config, const data::Summary& summary,
             const data::Batch& empty_batch)
    : LayerOf("model") {
  const config::Job& job = config.job;
  const auto& layers = job.model().layer();
  std::vector<std::string> names;
  for (const config::Feature& feature : job.data().feature()) names.push_back(feature.name());
  const std::vector<std::string> layer_names = config::layer_names(job.model());

  seek({.seed = job.seed()});
  Tensors values = empty_batch.features;
  for (int i = 0; i < layers.size(); ++i) {
    try {
      Stage stage{};
      for (const std::string& input : config::layer_inputs(job, i)) {
        stage.inputs.push_back(index_of_name(input, names));
        check_inputs(layers[i], input, values[stage.inputs.back()].spec());
      }
      Surroundings around{job.model()};
      if (const auto first = static_cast<int>(stage.inputs[0]); first < job.data().feature_size()) {
        around.id_count = data::id_count(job.data(), summary, first);
      }
      if (std::ranges::none_of(layers.begin() + i + 1, layers.end(), &config::Layer::has_linear)) {
        around.output_width = summary.label_size();
      }
      stage.layer = add_child(make_layer(layer_names[i], layers[i], around));
      stages_.push_back(stage);
      values.push_back(run(stage, values));
      names.push_back(layer_names[i]);
      if (i + 1 == layers.size())
        check_output(values.back().spec(), empty_batch, summary.label_size());
    } catch (const Error& error) {
      throw Error(error.code(),
                  config.origins.error(fmt::format("model.layer[{}]", i), error.what()).what());
    }
  }
}

Tensor Model::run(const Stage& stage, const Tensors& values) const {
  Tensors inputs;
  for (const size_t index : stage.inputs) inputs.push_back(values[index]);
  return child(stage.layer)(inputs).at(0);
}

Tensors Model::forward(const Tensors& features) {
  Tensors values = features;
  for (const Stage& stage : stages_) values.push_back(run(stage, values));
  return {values.back()};
}

}  // namespace lockstep::job
