#include "checkpoint/directories.h"
#include "tests/checkpoint/stored_runs.h"
#include "tests/support/nfs_client.h"

namespace lockstep::checkpoint {

using RetentionTest = OnDiskTest;

TEST_F(RetentionTest, MultiplesStayForGoodAndDoNotCount) {
  StoredRun run = run_at("run");
  for (int step = 1; step <= 9; ++step) run.save(step, {2, 4});
  EXPECT_THAT(run.steps(), ElementsAre(4, 7, 8, 9));
  run.save(10, {1, 3});
  EXPECT_THAT(run.steps(), ElementsAre(4, 8, 9, 10));
  for (const int step : {9, 11}) run.save(step, {1});
  EXPECT_THAT(run.steps(), ElementsAre(4, 8, 9, 11));
  run.save(12, {Retention::kAll});
  EXPECT_THAT(run.steps(), ElementsAre(4, 8, 9, 11, 12));
}

TEST_F(RetentionTest, WhatOthersHaveTouchedIsNeverPruned) {
  StoredRun run = run_at("run");
  for (const int step : {2, 3, 4, 5, 6}) run.save(step);
  put_notes_in(run.checkpoint(2));
  std::filesystem::rename(run.checkpoint(3), at("archive"));
  link(at("archive"), run.checkpoint(3));
  std::filesystem::rename(run.checkpoint(4), run.checkpoint(1));
  std::filesystem::rename(run.checkpoint(5), run.checkpoint(99));
  run.save(7, {1});
  EXPECT_THAT(run.steps(), ElementsAre(1, 2, 3, 7, 99));
  for (const int64_t step : run.steps()) Reader(disk_, run.checkpoint(step)).verify();
}

TEST_F(RetentionTest, ScratchGoesButForFilesThatNoSaveWrote) {
  StoredRun run = run_at("run");
  run.save(1);
  for (const std::string name : {"step-000000002.tmp", "step-000000003.old.tmp", "step-mine.tmp"}) {
    disk_.make_directories(run.path("checkpoints/" + name));
    write_file(run.path("checkpoints/" + name + "/shard-00000.safetensors"), "half");
  }
  put_notes_in(run.checkpoint(2) + ".tmp");
  run.start();
  EXPECT_THAT(run.names(),
              ElementsAre("step-000000001", "step-000000002.tmp.kept", "step-mine.tmp"));
  EXPECT_THAT(disk_.list(run.checkpoint(2) + ".tmp.kept"), ElementsAre("notes"));
}

TEST_F(RetentionTest, ANewModelSparesLinksAndNeighbours) {
  StoredRun run = run_at("run");
  run.start();
  for (const char* name : {"run/model.tmp", "run/model.old.tmp", "served"}) {
    run.publish(1);
    std::filesystem::rename(run.path("model"), at(name));
  }
  link(at("served"), run.path("model"));
  run.publish(2);
  EXPECT_EQ(Reader(disk_, run.path("model")).manifest().progress().step(), 2);
  for (const char* name : {"model.tmp", "model.old.tmp", "model.previous"}) {
    EXPECT_EQ(Reader(disk_, run.path(name)).manifest().progress().step(), 1);
  }
}

TEST(Replacement, TheOnlyCheckpointIsWholeAtEveryInstant) {
  MemoryFileSystem server;
  NfsClient host(server);
  StoredRun before(host.tolerant(), "/run");
  before.save(5, {1});
  host.keep_open(before.checkpoint(5) + "/manifest.pb");
  before.job.set_seed(2);
  std::set<uint64_t> seeds;
  for (const auto& wreck : wrecks_of(server, [&] { before.save(5, {1}); })) {
    NfsClient other(*wreck);
    const StoredRun run(other.tolerant(), "/run");
    Reader(*wreck, locate(*wreck, run.checkpoint(5)).back()).verify();
    seeds.insert(run.plan().manifest.config().seed());
    EXPECT_EQ(run.start(), 5);
    EXPECT_THAT(run.names(), ElementsAre("step-000000005"));
  }
  EXPECT_THAT(seeds, ElementsAre(config::Job().seed(), 2));
}

TEST(Replacement, SoIsTheModel) {
  MemoryFileSystem files;
  StoredRun before(files, "/run");
  before.start();
  before.publish(5);
  std::set<int64_t> steps;
  for (const auto& wreck : wrecks_of(files, [&] { before.publish(6); })) {
    StoredRun run(*wreck, "/run");
    Reader(*wreck, locate(*wreck, "/run").back()).verify();
    steps.insert(run.start());
    Reader(*wreck, "/run/model").verify();
    run.publish(7);
    EXPECT_EQ(wreck->list("/run"), files.list("/run"));
  }
  EXPECT_THAT(steps, ElementsAre(5, 6));
}

}  // namespace lockstep::checkpoint
