#include "checkpoint/start.h"

#include "checkpoint/origin.h"
#include "run/run_status.h"
#include "tests/checkpoint/stored_runs.h"

namespace lockstep::checkpoint {

class StartTest : public OnDiskTest {
 protected:
  /// A run that began from nothing.
  StoredRun run_with(std::string_view name, const std::vector<int64_t>& steps) const {
    StoredRun run = run_at(name);
    run.start();
    for (const int64_t step : steps) run.save(step);
    return run;
  }

  /// As a release of format version 1 left it: no records, and a log.
  StoredRun old_run_with(std::string_view name, int64_t step, const std::string& log) const {
    StoredRun run = run_at(name);
    run.save(step);
    disk_.remove(run.path(".saved_step"));
    disk_.make_directories(run.directory().logs());
    if (!log.empty()) write_file(run.directory().log(1, 0), log);
    return run;
  }

  void copy(std::string_view from, std::string_view to) const {
    using enum std::filesystem::copy_options;
    std::filesystem::copy(at(from), at(to), recursive | copy_symlinks);
  }
};

TEST_F(StartTest, AForkGoesOnWhateverBecomesOfItsParent) {
  StoredRun parent = run_with("parent", {10});
  StoredRun child = run_at("child");
  EXPECT_EQ(child.plan(at("parent")).source, Start::Source::kOtherRun);
  EXPECT_FALSE(disk_.exists(at("child")));
  EXPECT_EQ(child.start(at("parent")), 10);

  parent.save(20);
  EXPECT_EQ(child.start(at("parent")), 10) << "killed before its first save";
  child.save(15);
  EXPECT_EQ(child.start(at("parent/../parent/")), 15);
  EXPECT_EQ(child.start(parent.checkpoint(10)), 15);
  EXPECT_THAT(child.refusal(parent.checkpoint(20)), HasSubstr("started from " + at("parent")));

  std::filesystem::rename(at("parent"), at("archived"));
  EXPECT_EQ(child.start(at("archived")), 15);
  EXPECT_EQ(child.start(at("parent")), 15);
  EXPECT_EQ(child.start(), 15);
}

TEST_F(StartTest, ARunThatCameFromElsewhereRefusesTheFlag) {
  run_with("other", {10});
  StoredRun run = run_with("run", {5});
  run.publish(5);
  EXPECT_THAT(run.refusal(at("other")), HasSubstr("did not start from there"));
  EXPECT_THAT(run.refusal(at("nowhere")), HasSubstr("cannot obey --resume_from"));
  EXPECT_THAT(run.refusal(run.path("model")), HasSubstr("name one of its checkpoints"));
  EXPECT_EQ(run.start(at("run")), 5);
  disk_.remove_all(run.path("checkpoints"));
  EXPECT_EQ(run.plan().source, Start::Source::kOwnModel);
  EXPECT_THAT(run.refusal(at("other")), HasSubstr("did not start from there"));
  EXPECT_EQ(run_at("third").plan(at("run")).path, run.path("model"));
}

TEST_F(StartTest, ARunOfVersion1IsJudgedByItsLogs) {
  const std::string saves =
      "0:00 D began to save step 4, which\n0:01 D began to save step 8, which\n";
  EXPECT_EQ(old_run_with("fork", 8, "0:00 I resumed from up/checkpoints/x\n" + saves).start("up"),
            8);
  EXPECT_THAT(run_at("fork").refusal("u"), HasSubstr("did not start"));
  EXPECT_THAT(old_run_with("plain", 8, saves).refusal("up"), HasSubstr("did not start"));
  EXPECT_EQ(old_run_with("tidied", 8, "").start("up"), 8);
  EXPECT_THAT(run_at("tidied").refusal("other"), HasSubstr("started from up"));

  disk_.remove_all(at("plain/checkpoints"));
  EXPECT_THAT(run_at("plain").refusal(), HasSubstr("had saved step 4"));
  write_file(at("plain/logs/attempt-001-rank-0.log"), "0:00 D began to save step 4, which\n");
  EXPECT_EQ(run_at("plain").plan().source, Start::Source::kNothing);
  write_file(at("plain/status.json"),
             to_json({.state = RunStatus::State::kStopped, .step = 6, .total_steps = 9}));
  EXPECT_THAT(run_at("plain").refusal(), HasSubstr("had saved step 6"));
}

TEST_F(StartTest, WhatADivergenceLeftIsNoPlaceToStart) {
  StoredRun run = run_with("run", {});
  run.publish(30, /*diverged_at_step=*/31);
  EXPECT_EQ(run.plan().source, Start::Source::kNothing);
  EXPECT_THAT(run_at("fork").refusal(at("run")), HasSubstr("diverged after step 31"));
  run.save(20);
  EXPECT_EQ(run.start(), 20);
}

TEST_F(StartTest, StorageThatIsAwayIsRefused) {
  StoredRun run = run_with("run", {10});
  run.publish(10);
  run.save(14);
  std::filesystem::rename(run.path("checkpoints"), at("disk"));
  EXPECT_THAT(run.refusal(), AllOf(HasSubstr("had saved step 14"), HasSubstr("to start again")));
  EXPECT_THAT(run_at("fork").refusal(at("run")), HasSubstr("had saved step 14"));
  disk_.make_directory(run.path("checkpoints"));
  EXPECT_THAT(run.refusal(), HasSubstr("had saved step 14"));
  disk_.remove(run.path("checkpoints"));
  link(at("unmounted"), run.path("checkpoints"));
  EXPECT_THAT(run.refusal(), HasSubstr("unmounted, which is not there"));

  std::filesystem::rename(at("disk"), at("unmounted"));
  EXPECT_EQ(run.start(), 14);
  link(at("archive"), run.checkpoint(18));
  EXPECT_THAT(run.refusal(), HasSubstr("archive, which is not there"));
}

TEST_F(StartTest, AMisnamedCheckpointIsRefusedWithItsRightName) {
  const StoredRun run = run_with("run", {3, 7});
  std::filesystem::rename(run.checkpoint(3), run.checkpoint(8));
  EXPECT_THAT(run.refusal(), HasSubstr("holds step 3. Rename it to step-000000003"));
  EXPECT_THAT(run_at("fork").refusal(at("run")), HasSubstr("holds step 3"));
  EXPECT_EQ(run_at("fork").start(run.checkpoint(8)), 3);
}

TEST_F(StartTest, LinkedStorageBelongsToOneRunWhereverThatMoves) {
  disk_.make_directories(at("big"));
  link(at("big"), at("run/checkpoints"));
  run_with("run", {10});
  copy("run", "copy");
  EXPECT_THAT(run_at("copy").refusal(), HasSubstr("checkpoints of the run "));

  std::filesystem::rename(at("run"), at("moved"));
  StoredRun moved = run_at("moved");
  EXPECT_EQ(moved.start(), 10);
  moved.save(20, {1});
  EXPECT_THAT(moved.steps(), ElementsAre(20));
  EXPECT_THAT(run_at("copy").refusal(), HasSubstr("moved"));

  // Now nothing tells the copy from a run that was moved to another file system.
  std::filesystem::rename(at("moved"), at("hidden"));
  StoredRun heir = run_at("copy");
  EXPECT_EQ(heir.start(), 20);
  for (const int step : {30, 40}) heir.save(step, {1});
  EXPECT_THAT(heir.steps(), ElementsAre(20, 40));
}

TEST_F(StartTest, ALinkIntoAnotherRunIsRefused) {
  write_file(run_with("run", {10}).path("status.json"), "{}");
  link("../run/checkpoints", at("twin/checkpoints"));
  EXPECT_THAT(run_at("twin").refusal(), HasSubstr("each run would prune the other's"));
  EXPECT_EQ(run_at("run").start(), 10);
}

TEST_F(StartTest, ARollbackHappensOnceForEachConfig) {
  StoredRun run = run_with("run", {10, 20, 30});
  run.publish(30);
  const std::string from = run.checkpoint(10);
  EXPECT_THAT(run.refusal(run.checkpoint(15)), HasSubstr("no such checkpoint"));
  run.job.set_seed(2);
  EXPECT_EQ(run.start(from), 10);
  EXPECT_FALSE(run.plan(from).rolls_back());
  EXPECT_TRUE(disk_.exists(run.path("model.rolled-back-1/manifest.pb")));
  EXPECT_FALSE(disk_.exists(run.path("model")));
  run.save(20);
  EXPECT_EQ(run.start(from), 20);
  EXPECT_EQ(run.start(), 20);
  EXPECT_EQ(run.start(from + "/"), 20);

  run.job.set_seed(3);
  EXPECT_EQ(run.start(from), 10);
  run.save(25, {1});
  EXPECT_EQ(run.start(from), 25) << "though step 10 has been pruned";
  EXPECT_THAT(run.names(),
              ElementsAre("step-000000020.rolled-back-1", "step-000000020.rolled-back-2",
                          "step-000000025", "step-000000030.rolled-back-1"));
}

TEST_F(StartTest, ARollbackNeverFallsBackPastDamage) {
  const StoredRun run = run_with("run", {10, 20, 30});
  damage_file(run.checkpoint(20) + "/manifest.pb");
  EXPECT_THAT(run.refusal(run.checkpoint(20)), HasSubstr("step-000000020/manifest.pb"));
}

TEST(Rollback, ACrashAtAnyInstantLeavesItWholeOrUndone) {
  MemoryFileSystem files;
  StoredRun before(files, "/run");
  before.start();
  for (const int step : {10, 20, 30}) before.save(step);
  before.publish(30);
  const std::string from = before.checkpoint(10);
  const auto wrecks = wrecks_of(files, [&] { before.start(from); });
  EXPECT_GT(wrecks.size(), 3 * 20);

  for (const auto& wreck : wrecks) {
    const StoredRun run(*wreck, "/run");
    EXPECT_THAT(run.plan().manifest.progress().step(), AnyOf(10, 30));
    EXPECT_EQ(run.start(from), 10);
    EXPECT_EQ(run.names(), before.names());
    EXPECT_TRUE(wreck->exists("/run/model.rolled-back-1") && !wreck->exists("/run/model"));
    EXPECT_EQ(read_origin(*wreck, run.directory()).rollback().number(), 1);
  }
}

}  // namespace lockstep::checkpoint
