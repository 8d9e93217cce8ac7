#include "tests/e2e/model_kind_test.h"

namespace lockstep {

/// The small job with a stacked bidirectional LSTM, dropout between its layers, and averaged
/// weights.
class RecurrentJobTest : public ModelKindTest {
 protected:
  static Words job(Words more = {}) {
    more.insert(more.begin(),
                {"model.layer[1].lstm={units:4 layers:2 bidirectional:true dropout:0.3}",
                 "optimizer.ema_decay=0.7"});
    return more;
  }
};
ON_BOTH_DEVICES(RecurrentJobTest);

using RecurrentJobGpuTest = RecurrentJobTest;
ON_THE_GPU(RecurrentJobGpuTest);

TEST_P(RecurrentJobGpuTest, FollowsTheCpu) { expect_the_cpus_losses(job()); }

TEST_P(RecurrentJobTest, ResumesExactlyInEitherModeAndStoresNoDropoutState) {
  for (const std::string mode : {"EAGER", "STATIC"}) {
    ASSERT_THAT(train("calm" + mode, job({"train.mode=" + mode})), Succeeds());
    for (const char* stop : {"--stop_at_step=1", "--stop_at_step=4", "--stop_at_step=9"}) {
      ASSERT_THAT(train(mode, job({"train.mode=" + mode, stop})), ExitsWith(75, ""));
    }
    ASSERT_THAT(train(mode, job({"train.mode=" + mode})), Succeeds());
    expect_identical(mode, "calm" + mode);
  }
  EXPECT_THAT(weights("STATIC"), Near(weights("EAGER"), 1e-4F));
  EXPECT_THAT(ckpt({"inspect", path("STATIC")}).out, HasSubstr("ema.lstm_0.weight_hh_l1_reverse"));
  for (const std::string folder : {"STATIC/model/", "STATIC/checkpoints/step-000000012/"}) {
    for (const std::string& file : local_file_system().list(path(folder))) {
      EXPECT_THAT(read_file(path(folder + file)),
                  Not(AnyOf(HasSubstr("dropout_state"), HasSubstr("deepcopy"))))
          << file;
    }
  }
}

TEST_P(RecurrentJobTest, TheAverageIsWhatIsEvaluatedAndExportedAndTrainingIgnoresIt) {
  ASSERT_THAT(train("averaged", job()), Succeeds());
  ASSERT_THAT(train("plain", job({"optimizer.ema_decay="})), Succeeds());
  EXPECT_EQ(logged("averaged", "train", "loss"), logged("plain", "train", "loss"));
  EXPECT_NE(logged("averaged", "valid", "loss"), logged("plain", "valid", "loss"));
  EXPECT_NE(weights("averaged"), weights("plain"));

  ASSERT_THAT(ckpt({"export", path("averaged"), path("exported/model")}), Succeeds());
  EXPECT_EQ(read_file(path("exported/model/model.safetensors")),
            read_file(path("averaged/model/model.safetensors")));
}

TEST_P(RecurrentJobTest, MistakesAreNamed) {
  EXPECT_THAT(train("a", job({"optimizer.ema_decay=0.99", "--stop_at_step=1"})), ExitsWith(75, ""));
  EXPECT_THAT(train("a", job({"--allow_change=optimizer"})),
              ExitsWith(2, "can be removed, but no average added or changed"));
  EXPECT_THAT(train("b", {"model.layer[3].gru={units:2}"}),
              ExitsWith(2, "\"sequence_pool_0\" is already pooled"));
  EXPECT_THAT(train("b", job({"model.layer[1].lstm.layers=1"})),
              ExitsWith(2, "its dropout acts between layers"));
  EXPECT_THAT(
      train("b", {"model.layer[1].concat={}", R"(model.layer[1].input=["embedding_0","text"])"}),
      ExitsWith(2, "\"text\" holds ids"));
}

TEST_P(RecurrentJobTest, EvaluatingMoreOftenDoesNotChangeTraining) {
  ASSERT_THAT(train("rarely", job()), Succeeds());
  ASSERT_EQ(train("often", job({"train.eval_every=1", "--stop_at_step=3"})).code, 75);
  ASSERT_THAT(train("often", job({"train.eval_every=5"})), Succeeds());
  EXPECT_THAT(logged("often", "valid", "step"), ElementsAre(1, 2, 3, 5, 10, 12));
  EXPECT_EQ(weights("often"), weights("rarely"));
}

TEST_P(RecurrentJobTest, WithLanesAnyNumberOfRanksGivesTheSameBits) {
  // Neither count divides the last batch of five, and seven leaves some of its lanes empty.
  for (const auto& [lanes, mode] : {std::pair{4, "STATIC"}, {7, "EAGER"}}) {
    const Words laned =
        job({fmt::format("train.lanes={}", lanes), fmt::format("train.mode={}", mode)});
    const auto name = [mode = mode](int ranks) { return fmt::format("{}{}", mode, ranks); };
    for (const int ranks : {1, 2, 3, 4}) {
      ASSERT_THAT(train(name(ranks), laned, ranks), Succeeds());
      expect_identical(name(ranks), name(1));
    }
    for (const auto& [ranks, step] : {std::pair{4, 3}, {3, 6}, {1, 9}, {2, kSteps}}) {
      Words until = laned;
      until.push_back(fmt::format("--stop_at_step={}", step));
      ASSERT_THAT(train(name(0), until, ranks), ExitsWith(step < kSteps ? 75 : 0, ""));
    }
    expect_identical(name(0), name(1));
  }
  ASSERT_THAT(train("whole", job()), Succeeds());
  EXPECT_THAT(logged("EAGER1", "train", "loss"), Near(logged("whole", "train", "loss"), 1e-4F));
  EXPECT_THAT(train("a", job({"train.lanes=2"}), 3),
              ExitsWith(2, "3 ranks need at least as many lanes"));
}

}  // namespace lockstep
