#include "trainer/nn/custom_layers.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace lockstep::nn {
namespace {

std::map<std::string, LayerFactory>& layer_factories() {
  static std::map<std::string, LayerFactory> factories;
  return factories;
}

}  // namespace

LayerSetup::LayerSetup(std::string name, std::vector<std::optional<int64_t>> id_counts,
                       int64_t output_width, std::map<std::string, std::string> options)
    : name_(std::move(name)),
      id_counts_(std::move(id_counts)),
      output_width_(output_width),
      options_(std::move(options)) {}

int64_t LayerSetup::id_count(size_t input) const {
  const std::optional<int64_t> count = input < input_count() ? id_counts_[input] : std::nullopt;
  if (!count) throw InputError("its input[{}] must be a feature of text or ids", input);
  return *count;
}

const std::string* LayerSetup::read(const std::string& option) const {
  asked_for_.push_back(option);
  const auto found = options_.find(option);
  return found == options_.end() ? nullptr : &found->second;
}

std::string LayerSetup::text(const std::string& option, const std::string& fallback) const {
  const std::string* given = read(option);
  return given != nullptr ? *given : fallback;
}

int64_t LayerSetup::integer(const std::string& option, int64_t fallback) const {
  const std::string* given = read(option);
  if (given == nullptr) return fallback;
  if (const std::optional<int64_t> value = parse_integer(*given)) return *value;
  throw InputError("the option {} takes a whole number, not {}", quote(option), quote(*given));
}

float LayerSetup::number(const std::string& option, float fallback) const {
  const std::string* given = read(option);
  if (given == nullptr) return fallback;
  const auto value = static_cast<float>(parse_decimal(*given).value_or(NAN));
  if (std::isfinite(value)) return value;
  throw InputError("the option {} takes a number, not {}", quote(option), quote(*given));
}

void LayerSetup::refuse_unread_options() const {
  for (const auto& [option, value] : options_) {
    if (std::ranges::count(asked_for_, option) != 0) continue;
    throw InputError("it has no option {}; {}", quote(option),
                     asked_for_.empty() ? "it takes none" : suggest(option, asked_for_));
  }
}

void register_layer(const std::string& type, LayerFactory factory) {
  if (!layer_factories().emplace(type, std::move(factory)).second) {
    throw InputError("the layer type {} is already registered", quote(type));
  }
}

std::shared_ptr<Layer> make_custom_layer(const std::string& type, const LayerSetup& setup) {
  const auto found = layer_factories().find(type);
  if (found == layer_factories().end()) {
    std::vector<std::string> types;
    for (const auto& [known, factory] : layer_factories()) types.push_back(known);
    throw InputError("this program has no layer of the type {}; {}", quote(type),
                     types.empty() ? "run the one that registers it (launcher takes --trainer)"
                                   : suggest(type, types));
  }
  std::shared_ptr<Layer> layer = found->second(setup);
  if (layer == nullptr || layer->name() != setup.name()) {
    throw InputError("the factory of {} must make a layer named setup.name()", quote(type));
  }
  setup.refuse_unread_options();
  return layer;
}

}  // namespace lockstep::nn
