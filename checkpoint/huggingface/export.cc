#include "checkpoint/huggingface/export.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "checkpoint/directories.h"
#include "checkpoint/export.h"
#include "checkpoint/huggingface/folder.h"
#include "checkpoint/huggingface/heads.h"
#include "checkpoint/huggingface/json.h"
#include "checkpoint/huggingface/tokenizer_files.h"
#include "checkpoint/safetensors.h"
#include "config/task.h"
#include "config/transformer.h"
#include "config/validate.h"

namespace lockstep::huggingface {
namespace {

constexpr std::string_view kHeadFile = "head.safetensors";

/// What a folder is to hold, by the files' paths within it.
struct FolderContent {
  std::map<std::string, std::string> texts;
  std::map<std::string, checkpoint::Entries> tensors;
};

int only_transformer(const config::Job& job) {
  const std::vector<int> layers = config::transformer_layers(job.model());
  if (layers.size() == 1) return layers[0];
  throw InputError("it has {}, and that format holds exactly one",
                   counted(std::ssize(layers), "transformer layer"));
}

/// Turns a model of ours into one of Hugging Face's.
class Translation {
 public:
  /// Decides all that does not need the weights. `result` must outlive it.
  explicit Translation(Exported& result)
      : result_(result),
        job_(result.manifest.config()),
        summary_(result.manifest.data()),
        layer_(only_transformer(job_)),
        names_(config::layer_names(job_.model())),
        settings_(job_.model().layer(layer_).transformer()),
        family_(family_of(settings_.architecture())) {
    const int feature = config::feature_read_by(job_, layer_);
    if (feature >= summary_.vocabulary_size()) throw InputError("it has no vocabulary");
    const config::Text& text = job_.data().feature(feature).text();
    const auto& vocabulary = summary_.vocabulary(feature);
    tokenizer_ = tokenizer_files(text, vocabulary,
                                 text.has_max_tokens() ? text.max_tokens() : settings_.positions());
    const std::optional<int> head = language_model_head(job_, layer_);
    const config::Linear& linear = job_.model().layer(head.value_or(layer_)).linear();
    const bool is_language_model = head && !linear.bias();
    config_ = Json::parse(model_config_json(
        {.transformer = settings_,
         .vocabulary_size = std::max(vocabulary.id_count(), vocabulary.token_size() + 1),
         .is_head_tied = is_language_model && linear.has_tied_to(),
         .end_ids = tokenizer_.end_ids}));
    config_["bos_token_id"] = nullptr;
    config_["pad_token_id"] = nullptr;
    config_["dtype"] = config_["torch_dtype"] = "float32";
    if (is_language_model) {
      as_language_model(*head);
    } else if (has_classifier_head()) {
      as_classifier();
    } else if (has_tagger_head()) {
      as_tagger();
    } else {
      as_base_model();
    }
    if (!result_.manifest.threshold().empty()) {
      result_.notes.emplace_back(
          "`transformers` has no place for the labels' thresholds, which `trainer eval "
          "--per_class` shows");
    }
    config_["architectures"] = Json::array({result_.model_class});
    content_.texts[std::string(kConfigFile)] = file_text(config_);
    if (tokenizer_.tokenizer.empty()) {
      result_.notes.emplace_back("it was trained on ready ids, so the folder has no tokenizer");
    } else {
      content_.texts[std::string(kTokenizerFile)] = tokenizer_.tokenizer;
      content_.texts["tokenizer_config.json"] = tokenizer_.config;
    }
  }

  /// The result points into `weights`.
  FolderContent with(const std::vector<checkpoint::Buffer>& weights) const {
    FolderContent content = content_;
    for (const checkpoint::Buffer& weight : weights) {
      const std::string owner = weight.key.substr(0, weight.key.find('.'));
      const auto module = modules_.find(owner);
      const checkpoint::Entry entry{
          weight.dtype, weight.shape, {weight.bytes.data(), weight.bytes.size()}};
      if (module == modules_.end()) {
        content.tensors[std::string(kHeadFile)][weight.key] = entry;
        continue;
      }
      if (owner == output_layer_) scale_to_labels(weight);
      const std::string name = module->second + weight.key.substr(owner.size() + 1);
      content.tensors[std::string(kWeightsFile)][name] = entry;
    }
    return content;
  }

 private:
  const config::Layer& layer(int index) const { return job_.model().layer(index); }
  bool is_bert() const { return settings_.architecture() == config::Transformer::BERT; }

  bool is_pool(int index, config::SequencePool::PoolType type) const {
    return layer(index).has_sequence_pool() && layer(index).sequence_pool().pooltype() == type;
  }

  bool is_linear(int index, config::Linear::Activation activation, bool has_bias) const {
    const config::Linear& linear = layer(index).linear();
    return layer(index).has_linear() && linear.activation() == activation &&
           linear.bias() == has_bias && !linear.has_tied_to();
  }

  bool has_classifier_head() const {
    const std::vector<int> after = layers_after(job_, layer_);
    if (!is_bert()) {
      return after.size() == 2 && is_pool(after[0], config::SequencePool::LAST) &&
             is_linear(after[1], config::Linear::NONE, false) &&
             summary_.label_scale().shift() == 0;
    }
    return after.size() == 3 && is_pool(after[0], config::SequencePool::FIRST) &&
           is_linear(after[1], config::Linear::TANH, true) &&
           layer(after[1]).linear().units() == settings_.width() &&
           is_linear(after[2], config::Linear::NONE, true);
  }

  bool has_tagger_head() const {
    const std::vector<int> after = layers_after(job_, layer_);
    return config::task_of(job_) == config::Task::kTagging && after.size() == 1 &&
           is_linear(after[0], config::Linear::NONE, true);
  }

  void as_language_model(int head) {
    result_.model_class = family_.language_model_class;
    modules_ = {{names_[layer_], std::string(family_.prefix)}, {names_[head], "lm_head."}};
    Json generation = {{"eos_token_id", config_["eos_token_id"]}};
    if (tokenizer_.pad_id) generation["pad_token_id"] = *tokenizer_.pad_id;
    content_.texts[std::string(kGenerationFile)] = file_text(generation);
  }

  void as_classifier() {
    result_.model_class = family_.classifier_class;
    const std::vector<int> after = layers_after(job_, layer_);
    output_layer_ = names_[after.back()];
    modules_ = {{names_[layer_], std::string(family_.prefix)},
                {output_layer_, is_bert() ? "classifier." : "score."}};
    if (is_bert()) modules_[names_[after[1]]] = "bert.pooler.dense.";
    // A causal model finds the last token of a padded row by it.
    if (tokenizer_.pad_id) config_["pad_token_id"] = *tokenizer_.pad_id;

    std::vector<std::string> labels(summary_.label().begin(), summary_.label().end());
    config_["problem_type"] = "single_label_classification";
    if (config::task_of(job_) == config::Task::kBinary) {
      labels = {labels.at(1)};
      config_["problem_type"] = "multi_label_classification";
    } else if (config::task_of(job_) == config::Task::kMultiLabel) {
      config_["problem_type"] = "multi_label_classification";
    } else if (config::task_of(job_) == config::Task::kRegression) {
      labels = {job_.data().label()};
      config_["problem_type"] = "regression";
    }
    name_labels(labels);
  }

  void as_tagger() {
    result_.model_class = family_.tagger_class;
    const bool is_llama = settings_.architecture() == config::Transformer::LLAMA;
    modules_ = {{names_[layer_], std::string(family_.prefix)},
                {names_[layers_after(job_, layer_)[0]], is_llama ? "score." : "classifier."}};
    if (tokenizer_.pad_id) config_["pad_token_id"] = *tokenizer_.pad_id;
    name_labels({summary_.label().begin(), summary_.label().end()});
  }

  void name_labels(const std::vector<std::string>& labels) {
    for (int id = 0; const std::string& label : labels) {
      config_["id2label"][std::to_string(id)] = label;
      config_["label2id"][label] = id++;
    }
  }

  void as_base_model() {
    result_.model_class = family_.base_class;
    modules_ = {{names_[layer_], ""}};
    std::string_view theirs = "a LAST pool and a linear layer with no bias";
    if (is_bert()) theirs = "a FIRST pool, a TANH layer of the same width and a linear layer";
    if (config::task_of(job_) == config::Task::kTagging) theirs = "one linear layer with a bias";
    if (job_.data().has_next_token()) theirs = "one linear layer with `bias: false`";
    result_.notes.push_back(fmt::format(
        "the head of `transformers` is {}, and this model's is not. So the folder has the "
        "transformer alone, and the weights of any other layers are in {}",
        theirs, kHeadFile));
    if (summary_.has_label_scale()) {
      result_.notes.push_back(fmt::format("their output y stands for the label {} + {} * y",
                                          summary_.label_scale().shift(),
                                          summary_.label_scale().scale()));
    }
    if (is_bert() && tokenizer_.pad_id) config_["pad_token_id"] = *tokenizer_.pad_id;
    const std::vector<int> after = layers_after(job_, layer_);
    if (!after.empty() && is_pool(after[0], config::SequencePool::AVERAGE)) add_sentence_pooling();
  }

  void add_sentence_pooling() {
    const auto module = [](int index, const std::string& path, const std::string& type) {
      return Json{{"idx", index},
                  {"name", std::to_string(index)},
                  {"path", path},
                  {"type", "sentence_transformers.models." + type}};
    };
    content_.texts["modules.json"] =
        file_text(Json::array({module(0, "", "Transformer"), module(1, "1_Pooling", "Pooling")}));
    content_.texts["1_Pooling/config.json"] = file_text(
        {{"word_embedding_dimension", settings_.width()}, {"pooling_mode_mean_tokens", true}});
  }

  /// A regression learns scaled labels, and `transformers` has no place for the way back.
  void scale_to_labels(const checkpoint::Buffer& weight) const {
    if (!summary_.has_label_scale()) return;
    const double shift = weight.key.ends_with(".bias") ? summary_.label_scale().shift() : 0;
    for (float& value : std::span(reinterpret_cast<float*>(weight.bytes.data()),
                                  weight.bytes.size() / sizeof(float))) {
      value = static_cast<float>(shift + summary_.label_scale().scale() * value);
    }
  }

  Exported& result_;
  const config::Job& job_;
  const checkpoint::DataSummary& summary_;
  int layer_;
  std::vector<std::string> names_;
  const config::Transformer& settings_;
  const Family& family_;
  TokenizerFiles tokenizer_;
  Json config_;
  /// By the name of a layer of ours, how the names of its weights begin there.
  std::map<std::string, std::string> modules_;
  /// Of a classifier.
  std::string output_layer_;
  FolderContent content_;
};

void write_files(FileSystem& files, const std::string& folder, const FolderContent& content) {
  files.make_directory(folder);
  for (const auto& [name, entries] : content.tensors) {
    // Version 4 of `transformers` refuses a file that does not say so.
    const checkpoint::EncodedFile encoded =
        checkpoint::encode_safetensors(entries, {{"format", "pt"}});
    const auto file = files.open(join_path(folder, name), FileSystem::Mode::kTruncate);
    file->append(encoded.header);
    for (const std::string_view part : encoded.data) file->append(part);
    file->sync();
    file->close();
  }
  for (const auto& [name, text] : content.texts) {
    const std::string path = join_path(folder, name);
    files.make_directory(parent_path(path));
    files.write_synced(path, text);
    files.sync_directory(parent_path(path));
  }
}

/// `path` appears whole and durable, or not at all.
void write_folder(FileSystem& files, const std::string& path, const FolderContent& content) {
  const std::string scratch = checkpoint::free_name(files, path, ".lockstep-new");
  try {
    write_files(files, scratch, content);
    files.rename(scratch, path);
  } catch (const Error&) {
    try {
      files.remove_all(scratch);
    } catch (const Error& error) {
      log::detail("{}", error.what());
    }
    throw;
  }
  files.sync_directory(parent_path(path));
}

}  // namespace

Exported export_folder(FileSystem& files, const checkpoint::Reader& stored,
                       const std::string& target) {
  Exported result{checkpoint::manifest_of_export(stored)};
  std::optional<Translation> translation;
  try {
    config::validate(result.manifest.config(), config::Origins("its config"));
    translation.emplace(result);
  } catch (const InputError& error) {
    throw InputError("cannot export {} for Hugging Face: {}", stored.path(), error.what());
  }
  checkpoint::fill_new_directory(files, target, kConfigFile, [&](const std::string& path) {
    const checkpoint::LoadedTensors weights =
        checkpoint::load_into_memory(checkpoint::weights_of_export(stored));
    write_folder(files, path, translation->with(weights.buffers));
  });
  return result;
}

}  // namespace lockstep::huggingface
