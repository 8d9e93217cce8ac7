#include "base/run_directory.h"

#include "base/fenced_file_system.h"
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

TEST(RunDirectory, OnlyTheCurrentAttemptChangesAnything) {
  const TemporaryDirectory scratch;
  FileSystem& files = local_file_system();
  const RunDirectory run(scratch.path());
  const FileDescriptor lock = run.claim(files);
  FencedFileSystem older(files, run, run.begin_attempt(files));
  older.write_synced(scratch / "staged", "old");
  const auto log = older.open(scratch / "log", FileSystem::Mode::kAppend);

  const auto expect_fenced = [&] {
    const std::vector<std::string> before = files.list(scratch.path());
    for (const std::function<void()>& change : std::initializer_list<std::function<void()>>{
             [&] { older.rename(scratch / "staged", scratch / "committed"); },
             [&] { older.remove_all(scratch / "staged"); },
             [&] { older.write_synced(scratch / "staged", "new"); },
             [&] { older.make_directories(scratch / "folder"); }, [&] { log->append("line"); }}) {
      EXPECT_THAT(error_of(change, ExitCode::kFailure), HasSubstr("attempt 1 is over"));
    }
    EXPECT_EQ(files.list(scratch.path()), before);
    EXPECT_EQ(older.read(scratch / "staged") + older.read(scratch / "log"), "old");
  };
  run.end_attempt(files);
  expect_fenced();
  const AttemptId second = run.begin_attempt(files);
  EXPECT_EQ(second.number, 2);
  expect_fenced();
  FencedFileSystem(files, run, second).rename(scratch / "staged", scratch / "committed");
  EXPECT_EQ(read_file(scratch / "committed"), "old");
}

TEST(RunStatus, FieldsThatAFileLacksHaveTheirDefaults) {
  const TemporaryDirectory scratch;
  const RunStatus read =
      read_status(local_file_system(), write_file(scratch / "s", R"({"step": 7})"))
          .value_or(RunStatus{.step = -1});
  EXPECT_EQ(read.step, 7);
  EXPECT_EQ(read.state, RunStatus::State::kRunning);
  EXPECT_FALSE(read_status(local_file_system(), write_file(scratch / "s", "[7]")));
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
