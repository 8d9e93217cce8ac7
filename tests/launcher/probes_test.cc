#include "launcher/doctor/probes.h"

#include "base/file_system.h"
#include "base/local_files.h"
#include "tests/support/checks.h"

namespace lockstep::launcher {

TEST(StorageProbe, TriesTheNearestDirectoryThatExistsAndLeavesNothing) {
  const TemporaryDirectory scratch;
  StorageProbe probe(scratch / "runs/a/");
  probe.create();
  EXPECT_EQ(parent_path(probe.path()), scratch.path());
  const SystemFacts::Storage facts = try_storage(probe.path(), "h");
  EXPECT_TRUE(facts.is_shared());
  EXPECT_FALSE(facts.ignores_locks());
  EXPECT_EQ(facts.write_trouble() + facts.lock_trouble(), "");
  EXPECT_GT(facts.free_bytes(), 0);
  EXPECT_TRUE(probe.has_heard_from("h"));
  EXPECT_FALSE(probe.has_heard_from("other"));
  probe.remove();
  EXPECT_FALSE(try_storage(probe.path(), "late").is_shared());
  EXPECT_THAT(local_file_system().list(scratch.path()), IsEmpty());
}

TEST(StorageProbe, NoticesALockThatDoesNotHold) {
  const TemporaryDirectory scratch;
  StorageProbe probe(scratch.path());
  probe.create();
  local_file_system().replace(join_path(probe.path(), "lock"), "");
  EXPECT_TRUE(try_storage(probe.path(), "h").ignores_locks());
}

TEST(StorageProbe, RefusesAPathThroughAFile) {
  const TemporaryDirectory scratch;
  StorageProbe probe(write_file(scratch / "file", "") + "/a");
  EXPECT_THAT(error_of([&] { probe.create(); }, ExitCode::kFailure),
              HasSubstr("file is not a directory"));
}

}  // namespace lockstep::launcher
