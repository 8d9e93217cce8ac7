#include <cmath>

#include "tests/e2e/model_kind_test.h"

namespace lockstep {

/// A line's last word repeats its first, which only a recurrent layer can know.
class LanguageModelTest : public ModelKindTest {
 protected:
  LanguageModelTest() {
    write_file(path("job.pbtxt"),
               fmt::format(R"(
      data {{
        format: TEXT train: {:?} valid: {:?}
        feature {{ name: "text" text {{}} }}
        next_token {{ window: 4 }}
      }}
      model {{
        layer {{ name: "words" embedding {{ dim: 12 init_range: 0.5 }} }}
        layer {{ lstm {{ units: 12 layers: 2 dropout: 0.1 }} }}
        layer {{ gru {{ units: 12 }} }}
        layer {{ linear {{ tied_to: "words" }} }}
      }}
      optimizer {{ adam {{}} learning_rate: 0.02 clip_norm: 1 }}
      train {{ epochs: 2 batch_size: 5 log_every: 1 }})",
                           write_lines("train.txt", 19), write_lines("valid.txt", 7)));
  }

  std::string write_lines(const std::string& name, int count) {
    std::string text;
    for (int line = 0; line < count; ++line)
      text += fmt::format("{0} x y z {0}\n", engine_() % 2 == 0 ? "a" : "b");
    return write_file(path(name), text);
  }
};
ON_BOTH_DEVICES(LanguageModelTest);

using LanguageModelGpuTest = LanguageModelTest;
ON_THE_GPU(LanguageModelGpuTest);

TEST_P(LanguageModelGpuTest, FollowsTheCpu) { expect_the_cpus_losses({}); }

TEST_P(LanguageModelTest, ResumesExactlyWithCarriedStateTiedWeightsAndAnAverage) {
  expect_exact_resumes({"optimizer.ema_decay=0.5"}, {1, 4, 6, 7});
  EXPECT_THAT(ckpt({"inspect", path("STATIC")}).out,
              testing::ContainsRegex(R"(carried.lstm_0 +F32\[5, 48\])"));
  EXPECT_THAT(ckpt({"inspect", path("STATIC/model")}).out,
              AllOf(HasSubstr("words.weight"), Not(HasSubstr("linear_0.weight")),
                    Not(HasSubstr("carried"))));
  ASSERT_THAT(ckpt({"export", path("STATIC"), path("exported")}), Succeeds());
  EXPECT_THAT(ckpt({"diff", path("STATIC/model"), path("exported")}), Succeeds());
}

TEST_P(LanguageModelTest, WithLanesAnyNumberOfRanksGivesTheSameBits) {
  expect_same_bits_on_any_ranks({"train.mode=STATIC"});
}

TEST_P(LanguageModelTest, WithoutLanesAnyNumberOfRanksGoesOnFromTheCarriedState) {
  ASSERT_THAT(train("calm"), Succeeds());
  ASSERT_THAT(train("moved", {"--stop_at_step=2"}, 3), ExitsWith(75, ""));
  ASSERT_THAT(train("moved", {}, 2), Succeeds());
  EXPECT_THAT(logged("moved", "train", "loss"), Near(logged("calm", "train", "loss"), 1e-4F));

  ASSERT_THAT(train("recut", {"--stop_at_step=2"}), ExitsWith(75, ""));
  EXPECT_THAT(train("recut", {"train.batch_size=3", "--allow_change=train.batch_size"}),
              ExitsWith(0, "start from zeros"));
}

TEST_P(LanguageModelTest, TheWindowChangesNoLossWhileTheWeightsStandStill) {
  // 120 tokens are five runs of 24, so each step of either window has as many tokens as the next.
  write_lines("train.txt", 20);
  const Words frozen = {"optimizer.learning_rate=1e-30", "model.layer[1].lstm.dropout=0"};
  ASSERT_THAT(train("long", with(frozen, "data.next_token.window=24")), Succeeds());
  ASSERT_THAT(train("short", with(frozen, "data.next_token.window=8")), Succeeds());
  const Floats parts = logged("short", "train", "loss");
  ASSERT_EQ(parts.size(), 6);
  EXPECT_NEAR((parts[0] + parts[1] + parts[2]) / 3, logged("long", "train", "loss").at(0), 1e-6);
  EXPECT_EQ(parts[3], parts[0]) << "each epoch starts from zeros";
}

TEST_P(LanguageModelTest, LearnsAndPredictsFromItsDirectory) {
  write_lines("train.txt", 400);
  // Longer than one stretch of an evaluation, so that ranks and `eval` have to cut it alike.
  const std::string valid = write_lines("valid.txt", 6000);
  ASSERT_THAT(train("a",
                    {"model.layer[1].dropout={rate:0}", "train.epochs=12",
                     "data.next_token.window=12", "train.eval_every=9999"},
                    2),
              Succeeds());
  EXPECT_THAT(logged("a", "valid", "examples"), ElementsAre(36000));
  // One choice of two in six tokens gives 1.12, and two would give 1.26.
  EXPECT_LT(status("a").metrics.at("perplexity"), 1.2);
  expect_eval_agrees("a", valid);

  const auto lines = lines_of(
      infer("predict", "a",
            write_file(path("new.txt"), "a x y z\nb x y z\na x y z a\na x y z b\nunseen\n")));
  ASSERT_EQ(lines.size(), 5);
  EXPECT_EQ(lines[0].at("label"), "a");
  EXPECT_EQ(lines[1].at("label"), "b");
  EXPECT_EQ(lines[2].at("label"), "<eos>");
  EXPECT_GT(lines[2].at("log_probability").get<double>(),
            lines[3].at("log_probability").get<double>() + 2);
  const auto alone = lines_of(infer("eval", "a", write_file(path("one.txt"), "a x y z b\n")));
  EXPECT_NEAR(-6 * alone.at(0).at("loss").get<double>(),
              lines[3].at("log_probability").get<double>(), 1e-4);
}

TEST_P(LanguageModelTest, UnknownWordsShareTheProbabilityOfTheirToken) {
  std::string text;
  for (int line = 0; line < 200; ++line) text += fmt::format("a rare{} b\n", line);
  write_file(path("train.txt"), text);
  const std::string valid = write_file(path("valid.txt"), "a novel b\n");
  ASSERT_THAT(train("a", {"data.feature[0].text.tokenizer=WHITESPACE", "train.epochs=8"}),
              Succeeds());
  expect_eval_agrees("a", valid);
  const auto lines =
      lines_of(infer("predict", "a", write_file(path("new.txt"), "a novel b\na <unk> b\n")));
  const double unknown = lines.at(0).at("log_probability");
  EXPECT_NEAR(lines.at(1).at("log_probability").get<double>() - unknown, std::log(200), 1e-4);
  EXPECT_NEAR(-4 * status("a").metrics.at("loss"), unknown, 1e-4);
  EXPECT_EQ(status("a").metrics.at("accuracy"), 0.75);
}

TEST_P(LanguageModelTest, APerplexityThatIsNotFiniteIsAnError) {
  ASSERT_THAT(train("a", {"model.layer[0].embedding.init_range=1e6", "--stop_at_step=1"}),
              ExitsWith(75, ""));
  ASSERT_THAT(ckpt({"export", path("a"), path("wild")}), Succeeds());
  EXPECT_THAT(infer("eval", "wild", path("valid.txt")), ExitsWith(2, "the model's perplexity on"));
}

TEST_P(LanguageModelTest, MistakesAreNamed) {
  EXPECT_THAT(train("a", {"model.layer[2].gru.units=5"}),
              ExitsWith(2, "cannot share the table of \"words\""));
  EXPECT_THAT(train("a", {"model.layer[2].sequence_pool={}"}),
              ExitsWith(2, "needs one for each token"));
  EXPECT_THAT(train("a", {"model.layer[2].gru.bidirectional=true"}),
              ExitsWith(2, "would see the token"));
  EXPECT_THAT(train("a", {"optimizer.learning_rate=3e38"}), ExitsWith(3, "train.txt:"));
}

TEST_P(LanguageModelTest, Bf16StaysNearFp32AndKeepsTheBitExactPromises) {
  ASSERT_THAT(train("fp32"), Succeeds());
  const Words bf16 = {"train.precision=BF16"};
  // A fused layer rounds to BF16 once, where its ops would each do so.
  expect_exact_resumes(bf16, {3}, /*rounding=*/0x1p-8F);
  ASSERT_THAT(train("unfused", with(with(bf16, "train.mode=STATIC"), "--disable_passes=fusion")),
              Succeeds());
  expect_identical("unfused", "EAGER");
  EXPECT_THAT(logged("STATIC", "train", "loss"), AllOf(Near(logged("fp32", "train", "loss"), 0.02F),
                                                       Not(logged("fp32", "train", "loss"))));
  expect_same_bits_on_any_ranks(bf16);
  if (device() != Device::kCpu) return;
  ASSERT_THAT(
      train("engine", with(with(bf16, "train.mode=STATIC"), "--enable_custom_engine=onednn")),
      Succeeds());
  EXPECT_THAT(logged("engine", "train", "loss"), Near(logged("STATIC", "train", "loss"), 0x1p-8F));
}

}  // namespace lockstep
