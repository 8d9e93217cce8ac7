#include "base/local_files.h"
#include "run/run_directory.h"
#include "tests/support/checks.h"
#include "trainer/data/cache.h"

namespace lockstep::data {

TEST(FencedCache, NeitherMakesADeletedRunAnewNorTouchesTheNextOne) {
  FileSystem& files = local_file_system();
  const TemporaryDirectory scratch;
  const RunDirectory run(scratch / "a");
  const FileDescriptor lock = run.claim(files);
  FencedFileSystem fence(files, run, run.begin_attempt(files));
  const auto expect_fenced = [&](const std::function<void(Cache::Writer&)>& make) {
    EXPECT_THAT(error_of([&] { Cache(run.cache()).through(fence).get({"entry", {"rows"}, make}); },
                         ExitCode::kFailure),
                HasSubstr("was deleted"));
  };

  const std::string theirs = run.cache() + "/entry/rows.tmp";
  expect_fenced([&](Cache::Writer& /*output*/) {
    files.remove_all(run.path());
    files.make_directories(parent_path(theirs));
    write_file(theirs, "the next run's");
  });
  EXPECT_EQ(read_file(theirs), "the next run's");

  files.remove_all(run.path());
  expect_fenced([](Cache::Writer& /*output*/) {});
  EXPECT_FALSE(files.exists(run.path()));
}

}  // namespace lockstep::data
