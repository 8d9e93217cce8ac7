#include "trainer/report/run_record.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "base/local_files.h"
#include "base/log.h"
#include "base/text.h"
#include "tests/support/checks.h"
#include "tests/support/memory_file_system.h"
#include "tests/trainer/job/stored_events.h"

namespace lockstep::job {
namespace {

using Steps = std::vector<int64_t>;

Steps steps_from(int64_t first, int64_t last, int64_t stride = 1) {
  Steps steps;
  for (int64_t step = first; step <= last; step += stride) steps.push_back(step);
  return steps;
}

/// Each step after `first` up to `last` is logged, and every fifth evaluated.
CurvePoints points_between(int64_t first, int64_t last) {
  CurveSource source;
  CurvePoints points;
  for (int64_t step = first + 1; step <= last; ++step) {
    points.push_back(*source.add_step(step, 1, {}, /*is_logged=*/true));
    if (step % 5 == 0) points.push_back(source.add_evaluation(step, 1, 10, {{"loss", 0.5}}));
  }
  return points;
}

void log_attempt(FileSystem& files, const RunDirectory& run, CurveEnd end, int64_t last) {
  MetricWriters curves(files, run, end, SpeedGauge());
  for (const CurvePoint& point : points_between(end.step, last)) curves.add(point);
  curves.sync();
}

}  // namespace

/// The local files, with a count of what is read.
class MeteredFiles final : public FileSystem {
 public:
  int64_t reads = 0;
  size_t bytes_read = 0;

  std::string read(const std::string& path) override { return read_from(path, 0); }
  std::string read_from(const std::string& path, uint64_t offset) override {
    std::string bytes = files_.read_from(path, offset);
    ++reads;
    bytes_read += bytes.size();
    return bytes;
  }

  Kind kind(const std::string& path) override { return files_.kind(path); }
  std::vector<std::string> list(const std::string& path) override { return files_.list(path); }
  std::unique_ptr<WritableFile> open(const std::string& path, Mode mode) override {
    return files_.open(path, mode);
  }
  void make_directory(const std::string& path) override { files_.make_directory(path); }
  void rename(const std::string& from, const std::string& to) override { files_.rename(from, to); }
  bool remove(const std::string& path) override { return files_.remove(path); }
  void sync_directory(const std::string& /*path*/) override {}
  uint64_t size(const std::string& path) override { return files_.size(path); }
  void truncate(const std::string& path, uint64_t size) override { files_.truncate(path, size); }

 private:
  FileSystem& files_ = local_file_system();
};

class MetricWritersTest : public testing::Test {
 protected:
  MetricWritersTest() {
    log::redirect_console([this](const std::string& text) { warnings_ += text; });
  }
  ~MetricWritersTest() override { log::redirect_console(nullptr); }

  void attempt(CurveEnd end, int64_t last) { log_attempt(files_, run_, end, last); }

  Steps lines(const std::string& split) const {
    Steps steps;
    for (const std::string& line : split_list(read_file(run_.metrics()), '\n')) {
      const auto point = nlohmann::json::parse(line);
      if (point.at("split") == split) steps.push_back(point.at("step"));
    }
    return steps;
  }
  Steps events(const std::string& split) const {
    return StoredEvents(local_file_system(), run_.tensorboard()).steps[split + "/loss"];
  }
  void expect_points(const Steps& train, const Steps& valid) const {
    EXPECT_EQ(lines("train"), train);
    EXPECT_EQ(events("train"), train);
    EXPECT_EQ(lines("valid"), valid);
    EXPECT_EQ(events("valid"), valid);
  }
  std::string newest_events() {
    return join_path(run_.tensorboard(), files_.list(run_.tensorboard()).back());
  }

  TemporaryDirectory scratch_;
  RunDirectory run_{scratch_.path()};
  MeteredFiles files_;
  std::string warnings_;
};

TEST_F(MetricWritersTest, AResumeReadsOnlyTheEndOfALongRunOfManyAttempts) {
  constexpr int64_t kSteps = 20000;
  for (int64_t step = 0; step < kSteps; step += 4000) attempt({step}, step + 4007);
  for (int futile = 0; futile < 20; ++futile) attempt({kSteps}, kSteps + 3);
  files_.reads = 0;
  files_.bytes_read = 0;
  attempt({kSteps}, kSteps + 1);
  EXPECT_EQ(files_.reads, 2);
  EXPECT_LT(files_.bytes_read, files_.size(run_.metrics()) / 10);
  expect_points(steps_from(1, kSteps + 1), steps_from(5, kSteps, 5));
  EXPECT_EQ(warnings_, "");
}

TEST_F(MetricWritersTest, ALongLossIsDroppedFromEveryFile) {
  attempt({0}, 3000);
  attempt({3000}, 6000);
  attempt({6000}, 6000);
  attempt({7}, 10);
  expect_points(steps_from(1, 10), {5, 10});
  EXPECT_EQ(warnings_, "");
}

TEST_F(MetricWritersTest, ARescuedCheckpointSuppliesEachMissingPointOnce) {
  attempt({0}, 3);
  attempt({3}, 3);
  for (int resumes = 0; resumes < 2; ++resumes) {
    const MetricWriters resumed(files_, run_, {10}, SpeedGauge(), points_between(1, 10));
    expect_points(steps_from(1, 10), {5, 10});
  }
  attempt({10, /*is_evaluation_due=*/true}, 10);
  const MetricWriters evaluated(files_, run_, {10}, SpeedGauge(), {points_between(9, 10).back()});
  expect_points(steps_from(1, 10), {5, 10});
  EXPECT_EQ(warnings_, "");
}

TEST_F(MetricWritersTest, AReaderThatKeepsTheFileOpenSeesTheLinesAfterARestart) {
  attempt({0}, 4);
  std::ifstream follower(run_.metrics());
  attempt({3}, 6);
  const std::string seen(std::istreambuf_iterator<char>(follower), {});
  EXPECT_EQ(seen, read_file(run_.metrics()));
  const double time = nlohmann::json::parse(split_list(seen, '\n').back()).at("time");
  EXPECT_NEAR(time, static_cast<double>(std::time(nullptr)), 600);
}

TEST_F(MetricWritersTest, AnEvaluationThatIsDueAgainIsDropped) {
  attempt({0}, 12);
  attempt({10}, 10);
  expect_points(steps_from(1, 10), {5, 10});
  attempt({10, /*is_evaluation_due=*/true}, 10);
  expect_points(steps_from(1, 10), {5});
}

TEST_F(MetricWritersTest, ARecordThatAKillToreIsNoDamage) {
  for (uint64_t missing = 1; missing < 40; ++missing) {
    attempt({0}, 7);
    for (const std::string& path : {run_.metrics(), newest_events()})
      files_.truncate(path, files_.size(path) - missing);
    attempt({6}, 8);
    expect_points(steps_from(1, 8), {5});
  }
  EXPECT_EQ(warnings_, "");
}

TEST_F(MetricWritersTest, DamageToAnyByteCostsAtMostItsOwnPointAndIsReported) {
  attempt({0}, 4);
  for (const bool is_events : {false, true}) {
    const std::string path = is_events ? newest_events() : run_.metrics();
    const std::string sound = read_file(path);
    for (size_t i = 0; i + 1 < sound.size(); ++i) {
      std::string damaged = sound;
      damaged[i] = static_cast<char>(~damaged[i]);
      write_file(path, damaged);
      warnings_.clear();
      if (is_events) {
        const TensorBoardLog log(files_, run_.tensorboard(), {4});
        files_.remove(newest_events());
      } else {
        const MetricsLog log(files_, path, {4});
      }
      EXPECT_THAT(warnings_, HasSubstr(path + " is damaged")) << i;
      const bool is_newline = !is_events && sound[i] == '\n';
      EXPECT_GE((is_events ? events("train") : lines("train")).size(), is_newline ? 4 : 3) << i;
    }
  }
}

TEST_F(MetricWritersTest, DamageFarBackLeavesEveryByteInPlace) {
  attempt({0}, 5000);
  std::map<std::string, std::string> damaged;
  for (const std::string& path : {run_.metrics(), newest_events()}) {
    damaged[path] = read_file(path).replace(500, 200, 200, '\0');
    write_file(path, damaged[path]);
  }
  attempt({5000}, 5000);
  for (const auto& [path, bytes] : damaged) EXPECT_TRUE(read_file(path) == bytes) << path;
}

TEST_F(MetricWritersTest, SettingThemAsideMayBeCutAnywhereAndRepeated) {
  const RunDirectory run("/run");
  MemoryFileSystem files;
  files.make_directories(run.path());
  log_attempt(files, run, {0}, 6);
  log_attempt(files, run, {6}, 9);
  std::vector<std::string> whole = {files.read(run.metrics())};
  for (const std::string& name : files.list(run.tensorboard()))
    whole.push_back(files.read(join_path(run.tensorboard(), name)));
  files.write_synced(run.tensorboard() + "/notes", "mine");

  std::vector<std::unique_ptr<MemoryFileSystem>> crashes;
  files.before_change = [&](auto&&...) {
    crashes.push_back(files.after(MemoryFileSystem::Crash::kPowerLost));
    crashes.push_back(files.after(MemoryFileSystem::Crash::kProcessKilled));
  };
  MetricWriters::set_aside(files, run, "/run/aside");
  for (const auto& crashed : crashes) {
    MetricWriters::set_aside(*crashed, run, "/run/aside");
    log_attempt(*crashed, run, {2}, 3);
    MetricWriters::set_aside(*crashed, run, "/run/aside");
    const auto durable = crashed->after(MemoryFileSystem::Crash::kPowerLost);
    std::vector<std::string> copies = {durable->read("/run/aside/metrics.jsonl")};
    for (const std::string& name : durable->list("/run/aside/tensorboard")) {
      EXPECT_THAT(name, Not(HasSubstr("tfevents")));
      copies.push_back(durable->read("/run/aside/tensorboard/" + name));
    }
    EXPECT_EQ(copies, whole);
  }
}

TEST(MetricsLog, ALateLineOfAnEarlierAttemptChangesNothing) {
  const TemporaryDirectory scratch;
  FileSystem& files = local_file_system();
  const auto write = [](MetricsLog& log, int64_t first, int64_t last) {
    for (int64_t step = first; step <= last; ++step) {
      CurvePoint point = *CurveSource().add_step(step, 1, {0.5F, 0.1}, /*is_logged=*/true);
      point.set_time(1.8e9);
      log.add(point);
    }
  };
  MetricsLog calm(files, scratch / "calm", {0});
  write(calm, 1, 3020);
  MetricsLog frozen(files, scratch / "shaken", {0});
  write(frozen, 1, 3010);
  MetricsLog next(files, scratch / "shaken", {3000});
  write(next, 3001, 3005);
  const std::string before = read_file(scratch / "shaken");
  write(frozen, 3011, 3011);
  EXPECT_TRUE(read_file(scratch / "shaken") == before);
  write(next, 3006, 3020);
  EXPECT_TRUE(read_file(scratch / "shaken") == read_file(scratch / "calm"));
}

// Where there are no locks, both attempts have one file.
TEST(MetricsLog, ALateLineInTheSameFileIsNotRepeated) {
  const TemporaryDirectory scratch;
  const CurvePoint point = *CurveSource().add_step(1, 1, {0.5F, 0.1}, /*is_logged=*/true);
  MetricsLog frozen(local_file_system(), scratch / "log", {0});
  const auto next = local_file_system().open(scratch / "log", FileSystem::Mode::kContinue);
  MetricsLog(local_file_system(), scratch / "calm", {0}).add(point);
  const std::string line = read_file(scratch / "calm");
  next->append(line);
  frozen.add(point);
  EXPECT_EQ(read_file(scratch / "log"), line);
}

}  // namespace lockstep::job
