#include "base/run_directory.h"

#include "base/run_status.h"
#include "base/temporary_directory.h"
#include "tests/support/checks.h"

namespace lockstep {

TEST(RunDirectory, HasOneHolderAtATime) {
  const TemporaryDirectory scratch;
  const RunDirectory run(scratch / "runs/a");
  const auto claim = [&] { return run.claim(local_file_system()); };
  {
    const FileDescriptor held = claim();
    EXPECT_THAT(error_of(claim), HasSubstr("another job is using it (process "));
  }
  EXPECT_TRUE(claim());
}

TEST(RunDirectory, NeverTakesOverSomeoneElsesFiles) {
  const TemporaryDirectory scratch;
  write_file(scratch / "config.pbtxt", "mine");
  EXPECT_THAT(error_of([&] { return RunDirectory(scratch.path()).claim(local_file_system()); }),
              HasSubstr("would overwrite"));
  EXPECT_EQ(read_file(scratch / "config.pbtxt"), "mine");
}

TEST(RunStatus, KeepsUsersTextAsText) {
  const TemporaryDirectory scratch;
  const RunStatus status{.state = RunStatus::State::kFailed, .error = "\"}\n\xFF"};
  const RunStatus read =
      read_status(local_file_system(), write_file(scratch / "s", to_json(status)))
          .value_or(RunStatus());
  EXPECT_EQ(read.state, RunStatus::State::kFailed);
  EXPECT_EQ(read.error, "\"}\n\xEF\xBF\xBD");
  EXPECT_FALSE(read_status(local_file_system(), write_file(scratch / "s", "{\"sta")));
}

TEST(FileSystem, RemovesALinkAndNotWhatItPointsAt) {
  const TemporaryDirectory scratch;
  FileSystem& files = local_file_system();
  files.make_directories(scratch / "kept");
  files.make_directories(scratch / "doomed");
  write_file(scratch / "kept/file", "x");
  ASSERT_EQ(symlink((scratch / "kept").c_str(), (scratch / "doomed/link").c_str()), 0);
  files.remove_all(scratch / "doomed");
  EXPECT_THAT(files.list(scratch.path()), ElementsAre("kept"));
  EXPECT_EQ(read_file(scratch / "kept/file"), "x");
}

}  // namespace lockstep
