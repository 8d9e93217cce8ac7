#include "base/text.h"
#include "tests/e2e/job_test.h"
#include "tests/support/fixtures.h"

namespace lockstep {

/// Runs the programs of examples/.
class CustomModelTest : public JobTest {
 protected:
  static Words with_model(const std::string& custom, Words more = {}) {
    more.insert(more.begin(),
                {"model={ layer { custom { " + custom + " } } }", "train.lanes=3",
                 "optimizer.ema_decay=0.5", "train.epochs=10", "data.feature[0].text.min_count=1"});
    return more;
  }
  Outcome train_custom(const std::string& run, const Words& arguments) const {
    launcher::Command command = trainer(run, arguments);
    command.words[0] = fixture("gated_trainer");
    return Running(command).finish();
  }

  const std::string gated = "type: 'GatedClassifier' option { name: 'beta' value: '1.5' }";
};
ON_BOTH_DEVICES(CustomModelTest);

TEST_P(CustomModelTest, HasTheSameBitsUnderTheLauncherAfterAResumeAndInBothModes) {
  ASSERT_THAT(train_custom("calm", with_model(gated)), Succeeds());
  EXPECT_EQ(status("calm").metrics.at("accuracy"), 1);

  const std::string own = "--trainer=" + fixture("gated_trainer");
  EXPECT_EQ(Running(launcher("a", with_model(gated, {own, "--stop_at_step=6"}), 3)).finish().code,
            75);
  ASSERT_THAT(
      Running(launcher("a", with_model(gated, {own, "train.mode=STATIC", "--strict_graph"}), 2))
          .finish(),
      Succeeds());
  expect_identical("a", "calm");
}

TEST_P(CustomModelTest, AnOpWithoutABf16KernelTrainsBetweenCasts) {
  const Words bf16 = {"train.precision=BF16", "train.mode=STATIC", "--dump_graph=" + path("dump")};
  ASSERT_THAT(train_custom("a", with_model(gated, bf16)), Succeeds());
  EXPECT_EQ(status("a").metrics.at("accuracy"), 1);
  EXPECT_THAT(
      read_file(path("dump/gradient1-00-traced.txt")),
      testing::ContainsRegex(
          "F32[^\n]* = cast[^\n]*\n[^\n]*F32[^\n]* = swish[^\n]*\n[^\n]*BF16[^\n]* = cast"));
}

TEST_P(CustomModelTest, OnlyAProgramThatHasTheOpLoadsTheModel) {
  ASSERT_THAT(train_custom("a", with_model(gated)), Succeeds());
  const Outcome classified = Running({{fixture("classify"), path("a"), "hint2", "hint0"}}).finish();
  EXPECT_THAT(split_list(classified.out, '\n'),
              ElementsAre(HasSubstr("class2"), HasSubstr("class0")));
  EXPECT_THAT(
      Running({{program("trainer"), "eval", "--model", path("a"), "--input", path("valid.csv")}})
          .finish(),
      ExitsWith(2, "this program has no op \"swish\""));
}

TEST_P(CustomModelTest, MistakesPointIntoTheConfig) {
  EXPECT_THAT(train("a", with_model(gated)), ExitsWith(2, "launcher takes --trainer"));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"type: 'GatedClasifier'", "did you mean \"GatedClassifier\"?"},
      {gated + " option { name: 'dropuot' value: '0' }", "did you mean \"dropout\"?"},
      {gated + " option { name: 'dim' value: '1.5' }", "takes a whole number, not \"1.5\""},
      {gated + " option { name: 'dropout' value: 'nan' }", "takes a number, not \"nan\""},
      {gated + " option { name: 'beta' value: '2' }", "\"beta\" is given twice"}};
  for (const auto& [custom, message] : cases) {
    EXPECT_THAT(train_custom("a", with_model(custom)),
                AllOf(ExitsWith(2, "model.layer[0]"), ExitsWith(2, message)));
  }
}

}  // namespace lockstep
