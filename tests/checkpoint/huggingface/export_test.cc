#include "checkpoint/huggingface/export.h"
#include "checkpoint/safetensors.h"

#include <google/protobuf/text_format.h>

#include <deque>

#include "base/bytes.h"
#include "checkpoint/draft.h"
#include "checkpoint/huggingface/json.h"
#include "config/load.h"
#include "tests/checkpoint/stored_runs.h"
#include "tests/support/fixtures.h"

namespace lockstep::huggingface {
namespace {

using testing::Pair;

/// Exports models whose weights are single numbers: 1, 2 and so on.
class FolderExportTest : public testing::Test {
 protected:
  void store(const std::string& architecture, const std::string& data, const std::string& head,
             const std::vector<std::string>& keys) {
    constexpr auto kManifest = R"(
      config {{
        data {{ train: "a" feature {{ name: "t" text {{ tokenizer: CHARACTERS }} }} {} }}
        model {{
          layer {{ transformer {{ architecture: {} layers: 1 heads: 1 width: 4 positions: 40 }} }}
          {}
        }}
        optimizer {{ sgd {{}} learning_rate: 1 }}
      }}
      data {{ label: ["no", "yes"] vocabulary {{ token: ["\n", "é"] }} }})";
    checkpoint::Manifest manifest;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
        fmt::format(kManifest, data, architecture, head), &manifest));
    change_(manifest);
    std::deque<float> values;
    std::vector<checkpoint::Buffer> buffers;
    for (const std::string& key : keys) {
      float& value = values.emplace_back(values.size() + 1);
      buffers.push_back({key, key, DType::kF32, {1}, {reinterpret_cast<char*>(&value), 4}});
    }
    files_.remove_all("/out");
    checkpoint::write_model(files_, "/model", manifest, buffers);
  }

  Exported run() { return export_folder(files_, {files_, "/model"}, "/out"); }
  Json json(const std::string& name) { return Json::parse(files_.read("/out/" + name)); }
  std::map<std::string, float> tensors(const std::string& name = "model.safetensors") {
    const std::string file = files_.read("/out/" + name);
    std::map<std::string, float> values;
    for (const auto& [key, entry] : checkpoint::decode_safetensors(file, name))
      values[key] = load<float>(entry.bytes);
    return values;
  }

  MemoryFileSystem files_;
  std::function<void(checkpoint::Manifest&)> change_ = [](checkpoint::Manifest&) {};
};

constexpr auto kBertHead = R"(
  layer { sequence_pool { pooltype: FIRST } } layer { linear { units: 4 activation: TANH } }
  layer { dropout {} } layer { linear {} })";

TEST_F(FolderExportTest, ALanguageModelOfCharactersComesWithItsTokenizer) {
  store("LLAMA", "next_token {}", "layer { linear { bias: false } }",
        {"transformer_0.norm.weight", "linear_0.weight", "transformer_0.a__non_persistable"});
  EXPECT_EQ(run().model_class, "LlamaForCausalLM");
  EXPECT_THAT(files_.list("/out"),
              ElementsAre("config.json", "generation_config.json", "model.safetensors",
                          "tokenizer.json", "tokenizer_config.json"));
  EXPECT_THAT(tensors(), ElementsAre(Pair("lm_head.weight", 2), Pair("model.norm.weight", 1)));
  EXPECT_THAT(files_.read("/out/model.safetensors"), HasSubstr(R"({"format":"pt"})"));
  EXPECT_EQ(json("config.json")["vocab_size"], 3);
  EXPECT_EQ(json("config.json")["tie_word_embeddings"], false);
  EXPECT_EQ(json("tokenizer.json")["model"]["vocab"].dump(), R"({"\n":1,"<unk>":0,"é":2})");
  EXPECT_EQ(json("tokenizer_config.json")["model_max_length"], 40);
  EXPECT_THAT(error_of([&] { run(); }), HasSubstr("already exists"));
}

TEST_F(FolderExportTest, TheirOwnHeadMakesAClassifier) {
  change_ = [](checkpoint::Manifest& manifest) {
    auto& vocabulary = *manifest.mutable_data()->mutable_vocabulary(0);
    vocabulary.Clear();
    vocabulary.set_tokenizer_json(read_file(fixture("tokenizers/bert.json")));
    vocabulary.set_id_count(256);
  };
  store("BERT", R"(label: "y")", kBertHead, {"transformer_0.a", "linear_0.bias", "linear_1.bias"});
  EXPECT_EQ(run().model_class, "BertForSequenceClassification");
  EXPECT_THAT(tensors(), ElementsAre(Pair("bert.a", 1), Pair("bert.pooler.dense.bias", 2),
                                     Pair("classifier.bias", 3)));
  EXPECT_EQ(json("config.json")["id2label"].dump(), R"({"0":"no","1":"yes"})");
  EXPECT_EQ(json("config.json")["pad_token_id"], 0);
  EXPECT_EQ(json("tokenizer_config.json")["sep_token"], "[SEP]");
}

TEST_F(FolderExportTest, AnEndTokenThatEveryTextHasIsNoPadding) {
  Json tokenizer = Json::parse(read_file(fixture("tokenizers/gpt2.json")));
  change_ = [&](checkpoint::Manifest& manifest) {
    auto& vocabulary = *manifest.mutable_data()->mutable_vocabulary(0);
    vocabulary.Clear();
    vocabulary.set_tokenizer_json(tokenizer.dump());
    vocabulary.set_id_count(384);
  };
  const auto padding = [&] {
    files_.remove_all("/model");
    store("GPT2", R"(label: "y")",
          "layer { sequence_pool { pooltype: LAST } } layer { linear { bias: false } }",
          {"transformer_0.a", "linear_0.weight"});
    EXPECT_EQ(run().model_class, "GPT2ForSequenceClassification");
    return json("config.json")["pad_token_id"];
  };
  EXPECT_EQ(padding(), 383);
  tokenizer["post_processor"] = Json::parse(R"({"type": "Sequence", "processors": [
      {"type": "TemplateProcessing",
       "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "<|endoftext|>"}}]}]})");
  EXPECT_EQ(padding(), nullptr);
}

TEST_F(FolderExportTest, ARegressionGivesTheLabelsUnits) {
  change_ = [](checkpoint::Manifest& manifest) {
    manifest.mutable_data()->mutable_label_scale()->set_shift(100);
    manifest.mutable_data()->mutable_label_scale()->set_scale(10);
  };
  store("BERT", R"(label: "y")", kBertHead + std::string(" loss: SQUARED_ERROR"),
        {"linear_1.weight", "linear_1.bias"});
  run();
  EXPECT_THAT(tensors(), ElementsAre(Pair("classifier.bias", 120), Pair("classifier.weight", 10)));
}

TEST_F(FolderExportTest, AnotherHeadIsSetApartAndTheFolderAppearsWhole) {
  store("BERT", R"(label: "y")", "layer { sequence_pool {} } layer { linear {} }",
        {"transformer_0.a", "linear_0.bias"});
  Exported result;
  const auto wrecks = checkpoint::wrecks_of(files_, [&] { result = run(); });
  EXPECT_EQ(result.model_class, "BertModel");
  EXPECT_THAT(result.notes, ElementsAre(HasSubstr("head.safetensors")));
  EXPECT_THAT(tensors(), ElementsAre(Pair("a", 1)));
  EXPECT_THAT(tensors("head.safetensors"), ElementsAre(Pair("linear_0.bias", 2)));
  EXPECT_EQ(json("1_Pooling/config.json")["word_embedding_dimension"], 4);
  for (const auto& wreck : wrecks) {
    if (!wreck->exists("/out")) continue;
    for (const char* file : {"/out/model.safetensors", "/out/1_Pooling/config.json"})
      EXPECT_EQ(wreck->read(file), files_.read(file));
  }
}

TEST_F(FolderExportTest, WhatItCannotHoldIsRefusedByName) {
  const auto refusal = [&](const std::string& assignment) {
    change_ = [&](checkpoint::Manifest& manifest) {
      config::Origins origins;
      config::apply_override(assignment, *manifest.mutable_config(), origins);
    };
    store("BERT", R"(label: "y")", kBertHead, {"transformer_0.a"});
    return error_of([&] { run(); });
  };
  EXPECT_THAT(refusal("data.feature[0].text.tokenizer=WORDS"), HasSubstr("exactly as WORDS does"));
  EXPECT_THAT(refusal("data.feature[0].text={buckets:9}"), HasSubstr("hashed"));
  EXPECT_THAT(refusal("model.layer[0].embedding.dim=4"), HasSubstr("0 transformer layers"));
  EXPECT_THAT(files_.list("/"), ElementsAre("model"));
}

}  // namespace
}  // namespace lockstep::huggingface
