// With train.shard: TABLES, a run has the bytes of the one that shards nothing.

#include "checkpoint/directories.h"
#include "checkpoint/reader.h"
#include "tests/e2e/faulty_job_test.h"

namespace lockstep {

/// A small DLRM, with a shared table, exact ids, weighted ids and skewed lengths.
class ShardingTest : public FaultyJobTest {
 protected:
  static constexpr const char* kShard = "train.shard=TABLES";

  ShardingTest() {
    write_file(path("job.pbtxt"),
               fmt::format(R"(
      data {{
        train: {:?} valid: {:?}
        feature {{ name: "item" ids {{ vocabulary: true }} }}
        feature {{ name: "seen" ids {{ vocabulary: true separator: "|" }} }}
        feature {{ name: "slots" ids {{ columns: ["user", "hour"] buckets: 1000 }} }}
        feature {{ name: "tags" ids {{ weighted: true separator: "|" buckets: 7 }} }}
        feature {{ name: "price" numbers {{}} }}
      }}
      model {{
        layer {{ name: "items" input: "item" embedding {{ dim: 4 }} }}
        layer {{ name: "a" sequence_pool {{}} }}
        layer {{ input: "seen" embedding {{ shared_with: "items" }} }}
        layer {{ name: "b" sequence_pool {{ pooltype: SQRT }} }}
        layer {{ name: "columns" input: "slots" embedding {{ dim: 4 }} }}
        layer {{ name: "c" sequence_pool {{ pooltype: SUM }} }}
        layer {{ input: "tags" embedding {{ dim: 4 }} }}
        layer {{ dropout {{ rate: 0.2 }} }}
        layer {{ name: "d" sequence_pool {{ pooltype: MAX }} }}
        layer {{ name: "pairs" input: ["a", "b", "c", "d"] interact {{}} }}
        layer {{ name: "match" input: ["a", "b"] dot {{}} }}
        layer {{ input: ["pairs", "match", "a", "price"] concat {{}} }}
        layer {{ linear {{}} }}
        loss: BINARY_CROSS_ENTROPY
      }}
      optimizer {{ adam {{}} learning_rate: 0.05 clip_norm: 0.05 }}
      train {{ epochs: 3 batch_size: 40 lanes: 5 log_every: 1 }}
      checkpoint {{ every_steps: 2 keep: 2 }})",
                           write_clicks("train.csv", 0, 123), write_clicks("valid.csv", 200, 230)));
  }

  std::string write_clicks(const std::string& name, int first, int end) const {
    std::string rows = "item,seen,user,hour,tags,price,label\n";
    for (int row = first; row < end; ++row) {
      Words seen;
      for (int i = 0; i < (row % 11 == 0 ? 70 : row % 4); ++i)
        seen.push_back(std::to_string(i * i * row % 19));
      rows += fmt::format("{},{},u{},{},t{}:0.5|t9:2,{},{}\n", row * row % 31, join(seen, "|"),
                          row % 53, row % 3, row % 5, 0.001 * row, row * row % 31 % 2);
    }
    return write_file(path(name), rows);
  }

  /// Kills a rank of 5 and one of 3, stops on 4 and on 1, and ends on 2. The last batch of each
  /// epoch leaves lanes empty.
  void expect_unsharded_bytes(const std::string& run, const Words& job) const {
    SCOPED_TRACE(run);
    ASSERT_THAT(train(run + "_whole", job), Succeeds());
    const Words sharded = joined(job, {kShard});
    ASSERT_THAT(
        Running(faulty(run, joined(sharded, {"--stop_at_step=4"}), 5, "1:3:3:kill")).finish(),
        ExitsWith(75, "restarting"));
    ASSERT_THAT(train(run, joined(sharded, {"--stop_at_step=5"}), 4), ExitsWith(75, ""));
    ASSERT_THAT(train(run, joined(sharded, {"--stop_at_step=6"})), ExitsWith(75, ""));
    const std::string kill = fmt::format(
        "{}:0:9:kill", RunDirectory(path(run)).latest_attempt(local_file_system()).number + 1);
    ASSERT_THAT(Running(faulty(run, joined(sharded, {"--stop_at_step=10"}), 3, kill)).finish(),
                ExitsWith(75, "restarting"));
    ASSERT_THAT(train(run, sharded, 2), Succeeds());
    expect_identical(run, run + "_whole");
    EXPECT_THAT(local_file_system().list(path(run + "/checkpoints")),
                ElementsAre("step-000000010", "step-000000012"));
    EXPECT_EQ(read_file(path(run + "/model/graph.pb")),
              read_file(path(run + "_whole/model/graph.pb")));
  }

  /// Without stops or kills.
  void expect_same_on(int ranks, const std::string& run, const Words& job) const {
    SCOPED_TRACE(run);
    ASSERT_THAT(train(run + "_whole", job), Succeeds());
    ASSERT_THAT(train(run, joined(job, {kShard}), ranks), Succeeds());
    expect_identical(run, run + "_whole");
  }

  std::string model_bytes(const std::string& folder) const {
    return read_file(path(folder + "/model.safetensors"));
  }
};
ON_BOTH_DEVICES(ShardingTest);

TEST_P(ShardingTest, KilledAndMovedWithSgd) {
  expect_unsharded_bytes("a", {"optimizer.sgd={momentum:0.5}", "optimizer.learning_rate=2"});
}

TEST_P(ShardingTest, KilledAndMovedWithAdagrad) {
  expect_unsharded_bytes("a", {"optimizer.adagrad={}", "train.mode=STATIC"});
}

TEST_P(ShardingTest, KilledAndMovedWithAdamAnAverageAndAudits) {
  expect_unsharded_bytes("a",
                         {"optimizer.ema_decay=0.7", "train.audit_every=3", "train.mode=STATIC"});
  EXPECT_THAT(logged("a", "train", "gradient_norm"), Each(testing::Gt(0.05)));  // All were clipped.
  EXPECT_THAT(processes_left(), IsEmpty());
}

TEST_P(ShardingTest, WithoutClippingInBf16OrWithAFrozenTable) {
  expect_same_on(3, "plain", {"optimizer.sgd={}", "optimizer.clip_norm=", "train.mode=STATIC"});
  expect_same_on(2, "narrow", {"train.precision=BF16", "optimizer.clip_norm="});
  expect_same_on(2, "frozen",
                 {"optimizer.group=[{match:'items' frozen:true}]", "optimizer.ema_decay=0.5",
                  "train.best_metric=last"});
}

TEST_P(ShardingTest, ShardingMayBeSwitchedOnAndOffAndAnyCheckpointExported) {
  const Words job = {"optimizer.ema_decay=0.7", "optimizer.learning_rate=0.5",
                     "train.eval_every=1"};
  ASSERT_THAT(train("whole", job), Succeeds());
  for (const auto& [ranks, step] : {std::pair{2, 3}, {3, 6}, {2, 9}}) {
    const Words more = {fmt::format("--stop_at_step={}", step),
                        ranks == 2 ? kShard : "train.shard=NONE"};
    ASSERT_THAT(train("a", joined(job, more), ranks), ExitsWith(75, ""));
  }
  ASSERT_THAT(train("a", joined(job, {kShard}), 4), Succeeds());
  expect_identical("a", "whole");
  const checkpoint::Reader last(local_file_system(),
                                checkpoint::locate_newest(local_file_system(), path("a")));
  EXPECT_TRUE(last.has_best_apart());
  EXPECT_TRUE(last.find("best.items.weight")->is_interleaved());
  ASSERT_THAT(ckpt({"export", path("a"), path("exported")}), Succeeds());
  EXPECT_EQ(model_bytes("exported"), model_bytes("whole/model"));
}

TEST_P(ShardingTest, RanksWithFewOrNoValidationRowsServeTheOthers) {
  // Three batches for five ranks, and then the best weights compete on four.
  const Words job = {"data.valid=" + write_clicks("many.csv", 200, 800),
                     "optimizer.learning_rate=0.5"};
  expect_same_on(5, "a", job);
  const Words longer = joined(job, {"data.valid=" + write_clicks("more.csv", 900, 1700),
                                    "train.epochs=4", "--allow_change=data.valid"});
  expect_same_on(3, "a", longer);
}

TEST_P(ShardingTest, AWarmStartGivesEachRankItsRows) {
  ASSERT_THAT(train("source", {kShard, "optimizer.ema_decay=0.5", "train.best_metric=last"}, 2),
              Succeeds());
  const std::string rows = read_file(path("train.csv")) + "new,newer|3,u1,1,t1:1,0,1\n";
  expect_same_on(3, "a",
                 {"model.init_from=" + path("source/checkpoints/step-000000012"),
                  "data.train=" + write_file(path("grown.csv"), rows)});
}

TEST_P(ShardingTest, ADivergedRunLeavesTheSameGoodWeights) {
  const Words job = {"model.loss=SQUARED_ERROR",  "data.valid=",
                     "optimizer.sgd={}",          "optimizer.clip_norm=",
                     "optimizer.learning_rate=5", "optimizer.schedule.warmup_steps=600",
                     "train.epochs=200",          "checkpoint.every_steps=0"};
  ASSERT_THAT(train("whole", job), ExitsWith(3, "has good weights"));
  ASSERT_THAT(train("a", joined(job, {kShard}), 3), ExitsWith(3, "has good weights"));
  EXPECT_EQ(model_bytes("a/model"), model_bytes("whole/model"));
  EXPECT_EQ(curves("a"), curves("whole"));
}

TEST_P(ShardingTest, ALanguageModelCarriesItsStateAndRefusesATiedTable) {
  std::string text;
  for (int line = 0; line < 150; ++line)
    text += fmt::format("a{0} x y{1} a{0}\n", line % 3, line % 7);
  write_file(path("job.pbtxt"),
             fmt::format(R"(
      data {{ format: TEXT train: {:?} valid: {:?} next_token {{ window: 4 }}
              feature {{ name: "text" text {{}} }} }}
      model {{ layer {{ embedding {{ dim: 4 }} }} layer {{ lstm {{ units: 4 }} }} layer {{ linear {{}} }} }}
      optimizer {{ adamw {{}} learning_rate: 0.02 clip_norm: 1 }}
      train {{ max_steps: 8 eval_every: 4 batch_size: 5 lanes: 4 log_every: 1 mode: STATIC }})",
                         write_file(path("train.txt"), text),
                         write_file(path("valid.txt"), "a1 x y3 y2 a1\na0 y5 x a0\n")));
  expect_same_on(3, "a", {});
  EXPECT_THAT(train("tied", {kShard, "model.layer[2].linear.tied_to=embedding_0"}),
              ExitsWith(2, "a linear layer is tied to it"));
}

TEST_P(ShardingTest, AModelThatCannotFitIsRefusedAndTheDryRunShowsEachRanksShare) {
  const Words huge = {"data.feature[2].ids.buckets=2000000000", "model.layer[4].embedding.dim=64",
                      "model.layer[9].interact.dim=4"};
  EXPECT_THAT(train("a", huge),
              AllOf(ExitsWith(2, "the model does not fit"), ExitsWith(2, "take 1.5 TB")));
  const Outcome outcome = train("b", joined(huge, {kShard, "--dry_run"}), 4);
  EXPECT_THAT(outcome, Succeeds());
  EXPECT_THAT(outcome.out, AllOf(testing::ContainsRegex("\nweights +128.0 GB"),
                                 testing::ContainsRegex("optimizer state +256.0 GB")));
  EXPECT_THAT(train("b", joined(huge, {kShard, "--dry_run", "--device=cuda"}), 4).out,
              testing::ContainsRegex("total on the GPU +384.0 GB"));
}

}  // namespace lockstep
