#include "lockstep/model.h"
#include "tests/e2e/model_kind_test.h"
#include "tests/support/fixtures.h"

namespace lockstep {

/// The two words after "to" are a place. Only their neighbours tell.
class TaggingTest : public ModelKindTest {
 protected:
  TaggingTest() {
    write_job(R"(feature { name: "text" text {} }
                 feature { name: "parts" text { columns: "text" buckets: 64 char_ngrams {} } })",
              R"(layer { name: "words" input: "text" embedding { dim: 8 } }
                 layer { input: "parts" embedding { dim: 4 } }
                 layer { name: "spelling" sequence_pool {} }
                 layer { input: ["words", "spelling"] concat {} }
                 layer { dropout { rate: 0.1 } }
                 layer { lstm { units: 8 bidirectional: true } })");
  }

  void use_encoder() const {
    write_job(
        fmt::format(R"(feature {{ name: "text" text {{ tokenizer_file: {:?} max_tokens: 8 }} }})",
                    fixture("huggingface/bert/tokenizer.json")),
        fmt::format("layer {{ transformer {{ pretrained: {:?} }} }}", fixture("huggingface/bert")));
  }

  void write_job(const std::string& features, const std::string& layers) const {
    write_file(path("job.pbtxt"),
               fmt::format(R"(
      data {{ format: CONLL train: {:?} valid: {:?} {} }}
      model {{ {} layer {{ linear {{}} }} }}
      optimizer {{ adam {{}} learning_rate: 0.03 }}
      train {{ epochs: 3 batch_size: 10 log_every: 1 }})",
                           write_sentences("train.txt", 0, 33),
                           write_sentences("valid.txt", 33, 50), features, layers));
  }

  std::string write_sentences(const std::string& name, int first, int end) const {
    std::string text;
    for (int row = first; row < end; ++row) {
      for (int word = 0; word < row % 4; ++word) text += fmt::format("w{} O\n", (row + word) % 5);
      text += fmt::format("to O\nw{} B-LOC\nw{} I-LOC\nw{} O\nn{} O\n\n", row % 5, row % 3, row % 2,
                          row);
    }
    return write_file(path(name), text);
  }
};
ON_BOTH_DEVICES(TaggingTest);

using TaggingGpuTest = TaggingTest;
ON_THE_GPU(TaggingGpuTest);

TEST_P(TaggingGpuTest, FollowsTheCpu) { expect_the_cpus_losses({}); }

TEST_P(TaggingTest, ResumesExactly) { expect_exact_resumes({"data.class_weights=BALANCED"}, {5}); }

TEST_P(TaggingTest, WithLanesAnyNumberOfRanksGivesTheSameBits) {
  expect_same_bits_on_any_ranks({"train.mode=STATIC"});
}

TEST_P(TaggingTest, LearnsAndTagsSentencesInEachForm) {
  ASSERT_THAT(train("a", {"train.epochs=15"}), ExitsWith(0, "did best by entity_f1"));
  EXPECT_EQ(status("a").metrics.at("entity_f1"), 1);
  expect_eval_agrees("a", path("valid.txt"));
  EXPECT_EQ(lines_of(infer("eval", "a", path("valid.txt"), {"--per_class"}))
                .at(0)
                .at("per_class")
                .at("LOC")
                .at("count"),
            17);
  for (const auto& [name, content] :
       {std::pair{"words.txt", "w1\nto\nw2\nw0\nw1\n"},
        {"line.txt", "w1 to w2 w0 w1\n"},
        {"list.jsonl", R"({"text": ["w1", "to", "w2", "w0", "w1"]})"}}) {
    const auto lines = lines_of(infer("predict", "a", write_file(path(name), content)));
    ASSERT_EQ(lines.size(), 1) << name;
    EXPECT_THAT(lines[0].at("tags"), ElementsAre("O", "O", "B-LOC", "I-LOC", "O")) << name;
    EXPECT_EQ(lines[0].at("entities"),
              nlohmann::json::parse(R"([{"type": "LOC", "text": "w2 w0", "start": 2, "end": 4}])"));
  }
  const auto made = Model(path("a")).predict({{{"text", {}}}, {{"text", {"to w2 w0 w1"}}}});
  EXPECT_THAT(made.at(0).tags, IsEmpty());
  EXPECT_EQ(made.at(1).words.at(1), "w2");
  EXPECT_EQ(made[1].tags.at(1).label, "B-LOC");
}

TEST_P(TaggingTest, PlainSentencesLoseNoWord) {
  ASSERT_THAT(
      train("a", {"data.valid=" + path("train.txt"),
                  "data.train=" + write_file(path("train.txt"), "a DT\nb NN\n. .\n\na DT\n. .\n")}),
      Succeeds());
  const auto words = [&](const std::string& text) {
    std::vector<std::string> sentences;
    for (const auto& line : lines_of(infer("predict", "a", write_file(path("new.txt"), text)))) {
      sentences.push_back(join(line.at("words").get<Words>(), " "));
    }
    return sentences;
  };
  EXPECT_THAT(words("Dogs bark .\nCats sleep .\n"), ElementsAre("Dogs bark .", "Cats sleep ."));
  EXPECT_THAT(words("# 1 fan\nJo lives here\n"), ElementsAre("# 1 fan", "Jo lives here"));
  EXPECT_THAT(words("Hi\nJo lives here\n"), ElementsAre("Hi", "Jo lives here"));
  EXPECT_THAT(words("The DT\ncat NN\n. .\n"), ElementsAre("The cat ."));
  EXPECT_THAT(infer("predict", "a", write_file(path("new.txt"), "a b\nc d\n\ne f\n")),
              ExitsWith(2, "data.format=TEXT if a line is a sentence"));
}

TEST_P(TaggingTest, TheWordsMayBeUnderAnotherName) {
  const std::string rows =
      write_file(path("rows.jsonl"), R"({"tokens": ["to", "to"], "label": ["O", "B-X"]}
      {"tokens": ["to"], "label": ["O"]})");
  write_job(R"(feature { name: "tokens" text {} })", "layer { embedding { dim: 4 } }");
  ASSERT_THAT(train("a", {"data.format=JSONL", "data.train=" + rows, "data.valid=" + rows}),
              Succeeds());
  EXPECT_THAT(
      lines_of(infer("predict", "a", write_file(path("new.txt"), "to Rome\n"))).at(0).at("words"),
      ElementsAre("to", "Rome"));
  const std::string other = write_file(path("other.jsonl"), R"({"w": ["to"], "label": ["O"]})");
  EXPECT_THAT(infer("eval", "a", other, {"data.feature[0].text.columns=['w']"}), Succeeds());
}

TEST_P(TaggingTest, AnEncoderTagsEveryWordOfASentenceThatTakesSeveralWindows) {
  use_encoder();
  const Words job = {"train.lanes=2", "train.mode=STATIC", "optimizer.learning_rate=0.003"};
  ASSERT_THAT(train("calm", job), Succeeds());
  ASSERT_THAT(train("a", with(job, "--stop_at_step=5"), 2), ExitsWith(75, ""));
  ASSERT_THAT(train("a", job), Succeeds());
  expect_identical("a", "calm");
  expect_eval_agrees("a", path("valid.txt"));
  for (size_t row = 33;
       const nlohmann::json& line : lines_of(infer("predict", "a", path("valid.txt"))))
    EXPECT_EQ(line.at("tags").size(), 5 + row++ % 4);
  ASSERT_THAT(ckpt({"export", path("a"), path("theirs"), "--format=huggingface"}), Succeeds());
  const auto config = nlohmann::json::parse(read_file(path("theirs/config.json")));
  EXPECT_EQ(config.at("architectures").at(0), "BertForTokenClassification");
  EXPECT_EQ(config.at("id2label").at("0"), "B-LOC");
}

}  // namespace lockstep
