#include <algorithm>
#include <csignal>

#include "checkpoint/reader.h"
#include "tests/e2e/model_kind_test.h"

namespace lockstep {

/// A third of the validation rows contradict the training rows, so the loss there falls at first,
/// and rises once the model grows sure.
class BestModelTest : public ModelKindTest {
 protected:
  BestModelTest() {
    std::string rows = "text,label\n";
    for (int row = 0; row < 9; ++row)
      rows += fmt::format("hint{},class{}\n", row % 3, (row + row / 6) % 3);
    write_file(path("valid.csv"), rows);
  }

  const Words job_ = {"train.best_metric=loss", "train.patience=4",    "train.eval_every=1",
                      "train.epochs=20",        "optimizer.schedule=", "optimizer.ema_decay=0.3"};
};
ON_BOTH_DEVICES(BestModelTest);

TEST_P(BestModelTest, TheRunEndsWhenPatienceRunsOutAndKeepsItsBestWeights) {
  const Outcome outcome = train("a", job_);
  ASSERT_THAT(outcome, ExitsWith(0, "finished early"));
  const Floats losses = logged("a", "valid", "loss");
  const int64_t best = std::ranges::min_element(losses) - losses.begin() + 1;
  ASSERT_GT(best, 1);
  EXPECT_EQ(status("a").step, best + 4);
  EXPECT_EQ(status("a").state, RunStatus::State::kFinished);
  EXPECT_FLOAT_EQ(status("a").metrics.at("loss"), losses[best - 1]);
  EXPECT_EQ(lines_of(outcome).at(0).at("best_step"), best);
  expect_eval_agrees("a", path("valid.csv"));

  // They are the averaged weights of that step, and any later checkpoint exports them too.
  const Words plain = with(with(job_, "train.patience="), "train.best_metric=last");
  ASSERT_THAT(train("plain", with(plain, fmt::format("--stop_at_step={}", best))),
              ExitsWith(75, ""));
  for (const std::string run : {"plain", "a"}) {
    ASSERT_THAT(ckpt({"export", path(run), path(run + "-export/model")}), Succeeds());
    EXPECT_EQ(weights(run + "-export"), weights("a"));
  }

  EXPECT_THAT(train("a", job_), ExitsWith(0, "already finished"));
  ASSERT_THAT(train("a", with(job_, "train.patience=6")), Succeeds());
  EXPECT_EQ(status("a").step, best + 6);
  local_file_system().remove_all(path("a/checkpoints"));
  EXPECT_THAT(train("a", with(job_, "train.patience=6")), ExitsWith(0, "already finished"));
}

TEST_P(BestModelTest, TheBestAndThePatienceSurviveAStopAtEveryStep) {
  ASSERT_THAT(train("calm", job_), Succeeds());
  for (int64_t step = 1; step < status("calm").step; ++step) {
    ASSERT_THAT(train("stopped", with(job_, fmt::format("--stop_at_step={}", step))),
                ExitsWith(75, ""));
  }
  ASSERT_THAT(train("stopped", job_), ExitsWith(0, "finished early"));
  expect_identical("stopped", "calm");

  local_file_system().remove_all(path("stopped/model"));
  ASSERT_THAT(train("stopped", job_), Succeeds());
  expect_identical("stopped", "calm");
  EXPECT_EQ(status("stopped").metrics, status("calm").metrics);
}

TEST_P(BestModelTest, TrainingNeverGoesOnFromWeightsThatItDidNotEndWith) {
  const Words sgd = with(with(job_, "optimizer.sgd={}"), "optimizer.learning_rate=1");
  ASSERT_THAT(train("a", sgd), ExitsWith(0, "finished early"));
  EXPECT_THAT(train("b", with(sgd, "--resume_from=" + path("a/model"))),
              ExitsWith(2, "has the best weights"));
}

TEST_P(BestModelTest, AChangedRunGetsItsPatienceAgain) {
  ASSERT_THAT(train("a", job_), ExitsWith(0, "finished early"));
  const int64_t end = status("a").step;
  EXPECT_THAT(train("a", job_), ExitsWith(0, "raise train.patience"));
  const Words slower = with(with(job_, "optimizer.learning_rate=1e-9"), "--allow_change=optimizer");
  ASSERT_THAT(train("a", slower), Succeeds());
  EXPECT_GE(status("a").step, end + 4);

  // The model is older than the change, and records the rate that made it.
  const checkpoint::Reader model(local_file_system(), path("a/model"));
  EXPECT_LT(model.manifest().metrics_step(), end);
  EXPECT_EQ(model.manifest().config().optimizer().learning_rate(), 0.05);
  local_file_system().remove_all(path("a/checkpoints"));
  EXPECT_THAT(train("a", slower), ExitsWith(0, "already finished"));
}

TEST_P(BestModelTest, AModelNamesTheRowsThatItsWeightsWereTrainedOn) {
  const auto data_line = [&](const std::string& stored) {
    const std::string text = ckpt({"inspect", path(stored)}).out;
    const size_t start = text.find("\ndata ") + 1;
    return text.substr(start, text.find('\n', start) - start);
  };
  ASSERT_THAT(train("a", job_), ExitsWith(0, "finished early"));
  const Floats best = weights("a");
  const std::string first_rows = data_line("a/model");
  ASSERT_THAT(first_rows, HasSubstr("fingerprint"));
  for (const int rows : {60, 75}) {
    const Words more = with(job_, "data.train=" + write_rows("more.csv", rows));
    ASSERT_THAT(train("a", with(more, "--allow_change=data.train")), Succeeds());
    ASSERT_EQ(weights("a"), best);
    EXPECT_EQ(data_line("a/model"), first_rows);
    EXPECT_THAT(data_line("a/checkpoints"), HasSubstr(fmt::format("{} examples", rows)));
  }
}

TEST_P(BestModelTest, ByDefaultTheModelIsTheMostAccurateAndOfThoseTheOneWithTheLowestLoss) {
  const Words job = {"train.eval_every=1", "train.epochs=6"};
  const Outcome outcome = train("a", job);
  const Floats accuracies = logged("a", "valid", "accuracy");
  const Floats losses = logged("a", "valid", "loss");
  std::vector<std::pair<float, float>> ranks;
  for (size_t i = 0; i < losses.size(); ++i) ranks.emplace_back(-accuracies[i], losses[i]);
  const int64_t best = std::ranges::min_element(ranks) - ranks.begin() + 1;
  ASSERT_LT(best, 24);
  EXPECT_EQ(lines_of(outcome).at(0).at("best_step"), best);
  EXPECT_EQ(status("a").metrics_step, best);
  EXPECT_EQ(status("a").metrics_split, "valid");
  expect_eval_agrees("a", path("valid.csv"));
}

TEST_P(BestModelTest, BestWeightsThatAreTheLatestAreStoredOnce) {
  const Words job = {"train.eval_every=1"};
  ASSERT_EQ(train("a", with(job, "--stop_at_step=1")).code, 75);
  EXPECT_THAT(ckpt({"inspect", path("a")}).out, Not(HasSubstr("best.linear")));
  ASSERT_THAT(ckpt({"export", path("a"), path("first/model")}), Succeeds());

  const Words frozen = with(with(job, "optimizer.learning_rate=1e-30"), "--allow_change=optimizer");
  ASSERT_THAT(train("a", frozen), ExitsWith(0, "the weights of step 1,"));
  EXPECT_THAT(ckpt({"inspect", path("a")}).out, HasSubstr("best.linear"));
  EXPECT_EQ(weights("a"), weights("first"));
}

TEST_P(BestModelTest, TheBestWeightsCompeteOnNewRowsAndByANewMetric) {
  const Words job = with(with(job_, "train.patience="), "--allow_change=data.valid,train");
  ASSERT_THAT(train("a", job), Succeeds());
  const Floats best = weights("a");
  write_file(path("valid.csv"), read_file(path("valid.csv")) + "hint0 hint0,class1\n");
  const Outcome rescored = train("a", job);
  EXPECT_EQ(weights("a"), best);
  expect_eval_agrees("a", path("valid.csv"));
  EXPECT_EQ(train("a", job).out, rescored.out);
  ASSERT_THAT(train("a", with(job, "train.best_metric=auto")), Succeeds());
  EXPECT_EQ(weights("a"), best);

  // On rows that agree with the training rows, the last weights win.
  write_file(path("valid.csv"), "text,label\nhint0,class0\nhint1,class1\nhint2,class2\n");
  ASSERT_THAT(train("a", job), Succeeds());
  EXPECT_EQ(status("a").metrics_step, status("a").step);
  expect_eval_agrees("a", path("valid.csv"));
}

TEST_P(BestModelTest, AModelThatScoredBetterThanItsSuccessorIsKept) {
  const Words job = {"train.best_metric=last", "optimizer.schedule="};
  ASSERT_THAT(train("a", job), Succeeds());
  const std::string first = read_file(path("a/model/model.safetensors"));
  ASSERT_THAT(train("a", with(job, "train.epochs=20")), ExitsWith(0, "scored better"));
  EXPECT_EQ(read_file(path("a/model.previous/model.safetensors")), first);
}

TEST_P(BestModelTest, AStopCutsAnEvaluationShortAndTheResumeMakesItUp) {
  // Seconds of evaluation, after four steps.
  const Words job = {
      "data.valid=" + write_unseen_rows("long.csv", device() == Device::kCpu ? 20'000 : 1500),
      "model.layer[1].lstm={units:320}",
      "--threads=1",
      "train.epochs=1",
      "train.lanes=2",
      "checkpoint.keep=1"};
  Running running(trainer("a", job, 2));
  wait_until("the last step", [&] {
    return local_file_system().exists(path("a/metrics.jsonl")) &&
           read_file(path("a/metrics.jsonl")).find("\"step\":4,") != std::string::npos;
  });
  kill(status("a").ranks.at(1).pid, SIGTERM);
  ASSERT_THAT(running.finish(), ExitsWith(75, "after step 4 of 4"));
  EXPECT_THAT(logged("a", "valid", "step"), IsEmpty());
  EXPECT_THAT(checkpoints("a"), ElementsAre("step-000000004"));

  ASSERT_THAT(train("a", job), Succeeds());
  ASSERT_THAT(train("calm", job), Succeeds());
  expect_identical("a", "calm");
}

TEST_P(BestModelTest, WhereARunOnceEndedDoesNotChangeWhereItRunsOutOfPatience) {
  const Words job = with(with(job_, "train.eval_every=3"), "train.patience=3");
  ASSERT_THAT(train("calm", job), ExitsWith(0, "finished early"));
  // An epoch has four steps, so one of the last two that end before this is off the schedule.
  const int64_t epochs = (status("calm").step - 1) / 4;
  for (const int64_t count : {epochs - 1, epochs, int64_t{20}}) {
    ASSERT_THAT(train("grown", with(job, fmt::format("train.epochs={}", count))), Succeeds());
  }
  EXPECT_EQ(status("grown").step, status("calm").step);
}

}  // namespace lockstep
