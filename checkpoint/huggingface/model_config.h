#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "config/job.pb.h"

// A Hugging Face model's config.json, in our terms.

namespace lockstep::huggingface {

struct ModelConfig {
  /// With every setting that applies to its architecture.
  config::Transformer transformer;
  /// The rows of the table of tokens.
  int32_t vocabulary_size = 0;
  /// Whether a language model's output layer is that table.
  bool is_head_tied = false;
  /// The tokens that end a text.
  std::vector<int32_t> end_ids;
  /// The class of `transformers` that saved it, such as GPT2LMHeadModel. May be empty.
  std::string saved_class;

  bool is_causal() const { return transformer.architecture() != config::Transformer::BERT; }
};

/// Reads the spellings of `transformers` 4 and 5, with their defaults. Throws an InputError, which
/// names `path` and the setting, for one that is malformed or that we do not implement.
ModelConfig parse_model_config(std::string_view json, const std::string& path);

/// Takes the end tokens from a generation_config.json, if it has any.
void add_generation_config(std::string_view json, const std::string& path, ModelConfig& model);

/// The JSON object that `parse_model_config` reads back as `model`, but for rates of dropout that
/// the architecture has no setting for. Throws an InputError if `transformers` would refuse it.
std::string model_config_json(const ModelConfig& model);

/// What `transformers` calls the parts of an architecture.
struct Family {
  std::string_view model_type;
  /// Before the base model's weights, in a model with a head.
  std::string_view prefix;
  std::string_view table;
  std::string_view base_class;
  /// Empty for an encoder.
  std::string_view language_model_class;
  std::string_view classifier_class;
  std::string_view tagger_class;
};

const Family& family_of(config::Transformer::Architecture architecture);

inline constexpr std::string_view kHeadWeight = "lm_head.weight";

}  // namespace lockstep::huggingface
