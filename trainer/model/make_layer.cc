#include "trainer/model/make_layer.h"

#include "base/text.h"
#include "trainer/nn/custom_layers.h"
#include "trainer/nn/layers.h"
#include "trainer/nn/transformer.h"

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
                                       init_range(layer.embedding(), around.model), around.split,
                                       around.shared_table});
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
    case config::Layer::kDot:
    case config::Layer::kInteract:
      return std::make_shared<nn::Interact>(name, around.vector_width, around.flat_lengths);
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

}  // namespace lockstep::job
