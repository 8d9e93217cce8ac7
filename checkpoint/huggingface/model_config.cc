#include "checkpoint/huggingface/model_config.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "checkpoint/huggingface/json.h"
#include "config/transformer.h"

namespace lockstep::huggingface {
namespace {

using config::Transformer;

/// In the order of Transformer::Architecture.
constexpr std::array<Family, 3> kFamilies = {{
    {"gpt2", "transformer.", "wte.weight", "GPT2Model", "GPT2LMHeadModel",
     "GPT2ForSequenceClassification", "GPT2ForTokenClassification"},
    {"llama", "model.", "embed_tokens.weight", "LlamaModel", "LlamaForCausalLM",
     "LlamaForSequenceClassification", "LlamaForTokenClassification"},
    {"bert", "bert.", "embeddings.word_embeddings.weight", "BertModel", "",
     "BertForSequenceClassification", "BertForTokenClassification"},
}};

/// The members of one JSON object. One that is absent or null has the default that is given.
class Settings {
 public:
  /// The arguments must outlive it.
  Settings(const Json& object, const std::string& path) : object_(object), path_(path) {}

  const Json& operator[](const std::string& key) const { return member(object_, key); }

  Settings inside(const std::string& key) const {
    if (!(*this)[key].is_null() && !(*this)[key].is_object()) throw malformed(key, "an object");
    return {(*this)[key], path_};
  }

  int32_t count(const std::string& key, int32_t otherwise) const {
    constexpr uint64_t kMost = 1 << 24;
    const Json& value = (*this)[key];
    if (value.is_null()) return otherwise;
    if (!value.is_number_unsigned() || value.get<uint64_t>() == 0 || value.get<uint64_t>() > kMost)
      throw malformed(key, fmt::format("a whole number from 1 to {}", kMost));
    return value.get<int32_t>();
  }

  double number(const std::string& key, double otherwise) const {
    const Json& value = (*this)[key];
    if (value.is_null()) return otherwise;
    if (!value.is_number() || value.get<double>() < 0) throw malformed(key, "a number, at least 0");
    return value.get<double>();
  }

  bool flag(const std::string& key, bool otherwise) const {
    const Json& value = (*this)[key];
    if (value.is_null()) return otherwise;
    if (!value.is_boolean()) throw malformed(key, "true or false");
    return value.get<bool>();
  }

  std::string text(const std::string& key, const std::string& otherwise) const {
    const Json& value = (*this)[key];
    if (value.is_null()) return otherwise;
    if (!value.is_string()) throw malformed(key, "a string");
    return value.get<std::string>();
  }

  /// One id or a list. Those beyond the table are left out: `transformers` writes its default of
  /// 50256 for a GPT-2 of any size.
  std::vector<int32_t> ids(const std::string& key, int32_t vocabulary_size) const {
    std::vector<int32_t> ids;
    for (const Json& id : (*this)[key]) {  // A single value iterates as a list of itself.
      if (!id.is_number_integer()) throw malformed(key, "a token's id, or a list of them");
      const auto value = id.get<int64_t>();
      if (value >= 0 && value < vocabulary_size) ids.push_back(static_cast<int32_t>(value));
    }
    return ids;
  }

  void refuse_if(bool is_so, const std::string& key, std::string_view feature) const {
    if (!is_so) return;
    throw InputError("{}: \"{}\" is {}, and Lockstep does not implement {}", path_, key,
                     brief((*this)[key]), feature);
  }

 private:
  InputError malformed(const std::string& key, std::string_view expected) const {
    return InputError("{}: \"{}\" must be {}, not {}", path_, key, expected, brief((*this)[key]));
  }

  const Json& object_;
  const std::string& path_;
};

Transformer::Gelu read_gelu(const Settings& file, const std::string& key,
                            const std::string& otherwise) {
  const std::string name = file.text(key, otherwise);
  if (name == "gelu" || name == "gelu_python") return Transformer::EXACT;
  const bool is_tanh = name == "gelu_new" || name == "gelu_pytorch_tanh" ||
                       name == "gelu_python_tanh" || name == "gelu_fast" || name == "gelu_accurate";
  file.refuse_if(!is_tanh, key, "any activation but GELU for this architecture");
  return Transformer::TANH;
}

void read_gpt2(const Settings& file, ModelConfig& model) {
  file.refuse_if(!file.flag("scale_attn_weights", true), "scale_attn_weights",
                 "attention without scaling");
  file.refuse_if(file.flag("scale_attn_by_inverse_layer_idx", false),
                 "scale_attn_by_inverse_layer_idx", "a scale of attention that differs by layer");
  Transformer& settings = model.transformer;
  settings.set_architecture(Transformer::GPT2);
  // The names that other architectures have are aliases here, and win.
  settings.set_layers(file.count("num_hidden_layers", file.count("n_layer", 12)));
  settings.set_heads(file.count("num_attention_heads", file.count("n_head", 12)));
  settings.set_width(file.count("hidden_size", file.count("n_embd", 768)));
  settings.set_positions(file.count("max_position_embeddings", file.count("n_positions", 1024)));
  settings.set_mlp_width(file.count("n_inner", 4 * settings.width()));
  settings.set_gelu(read_gelu(file, "activation_function", "gelu_new"));
  settings.set_norm_epsilon(file.number("layer_norm_epsilon", 1e-5));
  settings.set_dropout(file.number("resid_pdrop", 0.1));
  settings.set_attention_dropout(file.number("attn_pdrop", 0.1));
  settings.set_embedding_dropout(file.number("embd_pdrop", 0.1));
  model.vocabulary_size = file.count("vocab_size", 50257);
  model.is_head_tied = file.flag("tie_word_embeddings", true);
}

double read_rope_theta(const Settings& file) {
  double theta = file.number("rope_theta", 10000);
  file.refuse_if(file.number("partial_rotary_factor", 1) != 1, "partial_rotary_factor",
                 "RoPE on part of a head");
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const Settings rope = file.inside(key);
    const bool is_plain = rope.text("rope_type", rope.text("type", "default")) == "default";
    file.refuse_if(!is_plain, key, "RoPE scaling");
    file.refuse_if(rope.number("partial_rotary_factor", 1) != 1, key, "RoPE on part of a head");
    for (const Json& value : file[key]) {
      file.refuse_if(value.is_object(), key, "RoPE that differs by layer");
    }
    theta = rope.number("rope_theta", theta);
  }
  return theta;
}

void read_llama(const Settings& file, ModelConfig& model) {
  for (const char* key : {"attention_bias", "mlp_bias"}) {
    file.refuse_if(file.flag(key, false), key, "biases in Llama");
  }
  file.refuse_if(!file["sliding_window"].is_null(), "sliding_window", "a sliding window");
  const std::string activation = file.text("hidden_act", "silu");
  file.refuse_if(activation != "silu" && activation != "swish", "hidden_act",
                 "any activation but SiLU for this architecture");
  Transformer& settings = model.transformer;
  settings.set_architecture(Transformer::LLAMA);
  settings.set_layers(file.count("num_hidden_layers", 32));
  settings.set_heads(file.count("num_attention_heads", 32));
  settings.set_width(file.count("hidden_size", 4096));
  settings.set_positions(file.count("max_position_embeddings", 2048));
  settings.set_kv_heads(file.count("num_key_value_heads", settings.heads()));
  settings.set_head_size(file.count("head_dim", std::max(settings.width() / settings.heads(), 1)));
  settings.set_mlp_width(file.count("intermediate_size", 11008));
  settings.set_norm_epsilon(file.number("rms_norm_eps", 1e-6));
  settings.set_rope_theta(read_rope_theta(file));
  settings.set_dropout(0);
  settings.set_attention_dropout(file.number("attention_dropout", 0));
  settings.set_embedding_dropout(0);
  model.vocabulary_size = file.count("vocab_size", 32000);
  model.is_head_tied = file.flag("tie_word_embeddings", false);
}

void read_bert(const Settings& file, ModelConfig& model) {
  file.refuse_if(file.flag("is_decoder", false), "is_decoder", "BERT as a decoder");
  file.refuse_if(file.text("position_embedding_type", "absolute") != "absolute",
                 "position_embedding_type", "relative positions");
  Transformer& settings = model.transformer;
  settings.set_architecture(Transformer::BERT);
  settings.set_layers(file.count("num_hidden_layers", 12));
  settings.set_heads(file.count("num_attention_heads", 12));
  settings.set_width(file.count("hidden_size", 768));
  settings.set_positions(file.count("max_position_embeddings", 512));
  settings.set_mlp_width(file.count("intermediate_size", 3072));
  settings.set_gelu(read_gelu(file, "hidden_act", "gelu"));
  settings.set_norm_epsilon(file.number("layer_norm_eps", 1e-12));
  settings.set_token_types(file.count("type_vocab_size", 2));
  settings.set_dropout(file.number("hidden_dropout_prob", 0.1));
  settings.set_attention_dropout(file.number("attention_probs_dropout_prob", 0.1));
  settings.set_embedding_dropout(settings.dropout());
  model.vocabulary_size = file.count("vocab_size", 30522);
  model.is_head_tied = file.flag("tie_word_embeddings", true);
}

std::string gelu_name(const Transformer& settings) {
  return settings.gelu() == Transformer::EXACT ? "gelu" : "gelu_new";
}

Json gpt2_json(const Transformer& settings) {
  return {{"n_layer", settings.layers()},
          {"n_head", settings.heads()},
          {"n_embd", settings.width()},
          {"n_positions", settings.positions()},
          {"n_inner", settings.mlp_width()},
          {"activation_function", gelu_name(settings)},
          {"layer_norm_epsilon", settings.norm_epsilon()},
          {"resid_pdrop", settings.dropout()},
          {"attn_pdrop", settings.attention_dropout()},
          {"embd_pdrop", settings.embedding_dropout()}};
}

Json llama_json(const Transformer& settings) {
  if (settings.width() % settings.heads() != 0) {
    throw InputError("`transformers` refuses a Llama whose {} heads do not divide its width of {}",
                     settings.heads(), settings.width());
  }
  return {{"num_hidden_layers", settings.layers()},
          {"num_attention_heads", settings.heads()},
          {"hidden_size", settings.width()},
          {"max_position_embeddings", settings.positions()},
          {"num_key_value_heads", settings.kv_heads()},
          {"head_dim", settings.head_size()},
          {"intermediate_size", settings.mlp_width()},
          {"hidden_act", "silu"},
          {"rms_norm_eps", settings.norm_epsilon()},
          {"rope_theta", settings.rope_theta()},  // Version 5 reads the spelling of 4 too.
          {"attention_dropout", settings.attention_dropout()}};
}

Json bert_json(const Transformer& settings) {
  return {{"num_hidden_layers", settings.layers()},
          {"num_attention_heads", settings.heads()},
          {"hidden_size", settings.width()},
          {"max_position_embeddings", settings.positions()},
          {"intermediate_size", settings.mlp_width()},
          {"hidden_act", gelu_name(settings)},
          {"layer_norm_eps", settings.norm_epsilon()},
          {"type_vocab_size", settings.token_types()},
          {"hidden_dropout_prob", settings.dropout()},
          {"attention_probs_dropout_prob", settings.attention_dropout()}};
}

}  // namespace

const Family& family_of(Transformer::Architecture architecture) {
  return kFamilies.at(architecture - Transformer::GPT2);
}

ModelConfig parse_model_config(std::string_view json, const std::string& path) {
  const Json object = parse_object(json, path);
  const Settings file(object, path);
  const std::string type = file.text("model_type", "");
  if (type.empty()) {
    throw InputError("{} has no \"model_type\", so it is not the config of a model", path);
  }
  ModelConfig model;
  if (type == "gpt2") {
    read_gpt2(file, model);
  } else if (type == "llama") {
    read_llama(file, model);
  } else {
    file.refuse_if(type != "bert", "model_type", "that architecture; it has gpt2, llama and bert");
    read_bert(file, model);
  }
  file.refuse_if(!file["quantization_config"].empty(), "quantization_config", "quantized weights");
  file.refuse_if(!file["pruned_heads"].empty(), "pruned_heads", "pruned heads");
  file.refuse_if(!file["auto_map"].empty(), "auto_map", "models that bring their own code");
  for (const char* key : {"add_cross_attention", "is_encoder_decoder"}) {
    file.refuse_if(file.flag(key, false), key, "cross attention");
  }
  file.refuse_if(file.flag("is_causal", model.is_causal()) != model.is_causal(), "is_causal",
                 "that kind of attention for this architecture");
  model.end_ids = file.ids("eos_token_id", model.vocabulary_size);
  const Json& classes = file["architectures"];
  if (!classes.empty() && classes.front().is_string()) model.saved_class = classes.front();
  return model;
}

void add_generation_config(std::string_view json, const std::string& path, ModelConfig& model) {
  const Json object = parse_object(json, path);
  std::vector<int32_t> ids = Settings(object, path).ids("eos_token_id", model.vocabulary_size);
  if (!ids.empty()) model.end_ids = std::move(ids);
}

std::string model_config_json(const ModelConfig& model) {
  const Transformer settings = config::with_defaults(model.transformer);
  Json json;
  switch (settings.architecture()) {
    case Transformer::GPT2: json = gpt2_json(settings); break;
    case Transformer::LLAMA: json = llama_json(settings); break;
    case Transformer::BERT: json = bert_json(settings); break;
  }
  json["model_type"] = family_of(settings.architecture()).model_type;
  json["vocab_size"] = model.vocabulary_size;
  json["tie_word_embeddings"] = model.is_head_tied;
  json["eos_token_id"] = nullptr;
  if (model.end_ids.size() == 1) json["eos_token_id"] = model.end_ids[0];
  if (model.end_ids.size() > 1) json["eos_token_id"] = model.end_ids;
  return file_text(json);
}

}  // namespace lockstep::huggingface
