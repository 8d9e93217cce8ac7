#include "run/run_directory.h"

#include <filesystem>

#include "base/local_files.h"
#include "run/run_status.h"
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

TEST(RunDirectory, RefusesAUsersFileOfAnyNameThatARunWrites) {
  FileSystem& files = local_file_system();
  for (const char* name :
       {"config.pbtxt", "status.json", "metrics.jsonl", "history.pbtxt", "model",
        "model.lockstep-new", "origin.pbtxt", "profile-rank-3.json", ".lock", ".attempt",
        ".launched_config", "logs", "cache", "checkpoints", "tensorboard"}) {
    const TemporaryDirectory scratch;
    const std::string theirs = write_file(scratch / name, "mine");
    EXPECT_THAT(error_of([&] { return RunDirectory(scratch.path()).claim(files); }),
                HasSubstr(theirs));
    EXPECT_THAT(files.list(scratch.path()), ElementsAre(name));
    EXPECT_EQ(read_file(theirs), "mine");
  }
}

TEST(RunDirectory, TakesACopyOfARunUnlessAUsersFileIsAmongIt) {
  FileSystem& files = local_file_system();
  const TemporaryDirectory scratch;
  const RunDirectory run(scratch.path());
  files.make_directories(run.checkpoints() + "/step-000000007");
  write_file(run.checkpoints() + "/step-000000007/manifest.pb", "");
  write_file(run.metrics(), R"({"split":"train","step":7})");
  const auto check = [&] { run.refuse_if_foreign(files); };
  for (const char* written : {"name: \"a\"\n# Mine.\n", "name: \"a\"\ntrain { epochs: 2 }\n"}) {
    write_file(run.config(), written);
    EXPECT_THAT(error_of(check), AllOf(HasSubstr("no run wrote"), HasSubstr(run.config())));
  }
  write_file(run.config(), "name: \"a # b\"\ntrain {\n  epochs: 2\n}\n");
  EXPECT_NO_THROW(check());
  write_file(run.metrics(), R"({"step": 7, "bleu": 0.3})");
  EXPECT_THAT(error_of(check), HasSubstr(run.metrics()));
}

TEST(RunDirectory, AnAttemptWhoseDirectoryIsGoneChangesNothingAtItsPath) {
  namespace fs = std::filesystem;
  FileSystem& files = local_file_system();
  using Loss = std::function<void(const std::string&)>;
  for (const Loss& lose : std::initializer_list<Loss>{
           [&](const std::string& path) { files.remove_all(path); },
           [&](const std::string& path) { files.rename(path, path + "-moved"); },
           [&](const std::string& path) {
             for (const std::string& name : files.list(path))
               files.remove_all(join_path(path, name));
           },
           [&](const std::string& path) {
             files.rename(path, path + "-moved");
             fs::copy(path + "-moved", path, fs::copy_options::recursive);
           }}) {
    const TemporaryDirectory scratch;
    const RunDirectory run(scratch / "a");
    const FileDescriptor old_lock = run.claim(files);
    FencedFileSystem older(files, run, run.begin_attempt(files));
    const auto expect_fenced = [&] {
      EXPECT_THAT(error_of([&] { older.make_directories(run.checkpoints()); }, ExitCode::kFailure),
                  HasSubstr("was deleted, moved away or replaced"));
      EXPECT_FALSE(files.exists(run.checkpoints()));
    };
    lose(run.path());
    const bool is_there = files.exists(run.path());
    expect_fenced();
    EXPECT_EQ(files.exists(run.path()), is_there);
    const FileDescriptor new_lock = run.claim(files);
    run.begin_attempt(files);
    expect_fenced();
  }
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

TEST(FileSystem, ReplacingAFileSparesItsNeighbours) {
  const TemporaryDirectory scratch;
  for (const char* name : {"a.tmp", "a.partial"}) write_file(scratch / name, "mine");
  local_file_system().replace(scratch / "a", "new");
  EXPECT_THAT(local_file_system().list(scratch.path()), ElementsAre("a", "a.partial", "a.tmp"));
  EXPECT_EQ(read_file(scratch / "a.partial") + read_file(scratch / "a.tmp"), "minemine");
}

TEST(FileSystem, TruncatingAFileSparesItsOtherNames) {
  const TemporaryDirectory scratch;
  FileSystem& files = local_file_system();
  const std::string original = write_file(scratch / "original", "abcdef");
  std::filesystem::create_hard_link(original, scratch / "hard");
  std::filesystem::create_symlink(original, scratch / "soft");
  files.truncate(scratch / "hard", 6);
  files.truncate(scratch / "soft", 2);
  for (const char* name : {"hard", "soft"})
    files.open(scratch / name, FileSystem::Mode::kAppend)->append("!");
  EXPECT_EQ(read_file(scratch / "hard") + read_file(scratch / "soft"), "abcdef!ab!");
  files.truncate(original, 5);
  EXPECT_EQ(files.size(original), 5);
  EXPECT_EQ(files.read_from(original, 3), "de");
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
