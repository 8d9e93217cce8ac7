#include "checkpoint/store.h"

#include <cmath>
#include <numeric>

#include "base/bytes.h"
#include "base/hash.h"
#include "checkpoint/start.h"
#include "tests/support/checks.h"
#include "tests/support/memory_file_system.h"
#include "tests/support/nfs_client.h"
#include "tests/support/thread_ranks.h"

namespace lockstep::checkpoint {
namespace {

using Crash = MemoryFileSystem::Crash;

constexpr size_t kTinyShards = 64;
constexpr const char* kDirectory = "/run/checkpoints";

/// A table that spans three shards, with values that tell the step.
struct Weights {
  explicit Weights(int64_t step) {
    std::iota(table.begin(), table.end(), static_cast<float>(step));
  }

  std::vector<Buffer> buffers() {
    return {{"w", "table", DType::kF32, {10, 4}, {reinterpret_cast<char*>(table.data()), 160}}};
  }

  std::vector<float> table = std::vector<float>(40);
};

void save(FileSystem& files, int64_t step, int keep = 1, Group& group = solo_group()) {
  Manifest manifest;
  manifest.mutable_progress()->set_step(step);
  Store(files, kDirectory, kTinyShards).save(group, manifest, Weights(step).buffers(), {keep});
}

/// The step that resumes, whose weights must be right. 0 if there is no checkpoint.
int64_t resume(FileSystem& files, Group& group = solo_group()) {
  const RunDirectory run("/run");
  const Start start = load_start(
      group, files, {run}, [](const Start&) {},
      [](const Start&, const Reader& reader) {
        Weights weights(-1);
        reader.restore(weights.buffers());
        EXPECT_EQ(weights.table, Weights(reader.manifest().progress().step()).table);
      });
  group.on_leader([&] {
    files.make_directories(run.path());
    start_up(files, run, start, nullptr);
  });
  return start.manifest.progress().step();
}

std::string file_of(int step, const std::string& name) {
  return fmt::format("{}/step-{:09}/{}", kDirectory, step, name);
}

}  // namespace

TEST(StoreOnNfs, AHostThatFoundNoCheckpointsTakesPartInTheFirst) {
  MemoryFileSystem server;
  std::array hosts = {NfsClient(server), NfsClient(server)};
  for (NfsClient& host : hosts) EXPECT_EQ(resume(host.tolerant()), 0);
  on_ranks(2, [&](Group& group) {
    FileSystem& files = hosts.at(group.rank()).tolerant();
    save(files, 1, 1, group);
    EXPECT_EQ(resume(files, group), 1);
  });
}

TEST(StoreOnNfs, AReaderOfAnOldCheckpointStopsNeitherSavesNorResumes) {
  MemoryFileSystem server;
  NfsClient host(server);
  FileSystem& files = host.tolerant();
  // Saving a step again discards the same name again.
  for (const int64_t step : {1, 1, 1, 2}) {
    save(files, step);
    host.keep_open(join_path(Store(files, kDirectory).list().back(), kManifestFile));
  }
  EXPECT_EQ(resume(files), 2);
  host.close_all();
  EXPECT_EQ(resume(files), 2);
  EXPECT_THAT(server.list(kDirectory), ElementsAre("step-000000002"));
}

TEST(Store, KeepsTheNewestAndLeavesOtherFilesAlone) {
  MemoryFileSystem files;
  EXPECT_EQ(resume(files), 0);
  files.make_directories("/run/checkpoints/step-best");
  for (const int step : {1, 2, 10}) save(files, step, 2);
  EXPECT_THAT(files.list(kDirectory), ElementsAre("step-000000002", "step-000000010", "step-best"));
  EXPECT_EQ(resume(files), 10);
}

TEST(Store, FilesDoNotDependOnTheNumberOfRanks) {
  MemoryFileSystem alone;
  save(alone, 5);
  const std::vector<std::string> names = alone.list(file_of(5, ""));
  ASSERT_EQ(names.size(), 4);
  for (const int ranks : {2, 4}) {
    MemoryFileSystem shared;
    on_ranks(ranks, [&](Group& group) { save(shared, 5, 1, group); });
    EXPECT_EQ(shared.list(file_of(5, "")), names);
    for (const auto& name : names)
      EXPECT_EQ(shared.read(file_of(5, name)), alone.read(file_of(5, name)));
  }
}

TEST(Store, ACrashAtAnyInstantLeavesTheOldCheckpointOrTheNew) {
  for (const int ranks : {1, 3}) {
    MemoryFileSystem files;
    save(files, 100);
    std::vector<std::unique_ptr<MemoryFileSystem>> wrecks;
    files.before_change = [&](auto /*call*/, const auto& /*path*/) {
      for (const Crash crash :
           {Crash::kProcessKilled, Crash::kPowerLost, Crash::kNamesOutranData}) {
        wrecks.push_back(files.after(crash));
      }
    };
    on_ranks(ranks, [&](Group& group) { save(files, 200, 1, group); });
    EXPECT_EQ(resume(*files.after(Crash::kPowerLost)), 200);

    EXPECT_GT(wrecks.size(), 3 * 25);
    for (const auto& wreck : wrecks) {
      EXPECT_THAT(resume(*wreck), AnyOf(100, 200));
      // Nothing was found damaged, and no scratch is left.
      EXPECT_THAT(wreck->list(kDirectory), Each(AnyOf("step-000000100", "step-000000200")));
      save(*wreck, 300);
      EXPECT_THAT(wreck->list(kDirectory), ElementsAre("step-000000300"));
    }
  }
}

TEST(Store, AnyFailedCallIsReportedToAllRanksAndLosesNothing) {
  int failures = 0;
  for (bool failed = true; failed; ++failures) {
    MemoryFileSystem files;
    save(files, 100);
    int calls = 0;
    files.before_change = [&](std::string_view call, const std::string& path) {
      if (calls++ == failures) throw RuntimeError("cannot {} {}: ENOSPC", call, path);
    };
    std::vector<std::string> errors(2);
    on_ranks(2, [&](Group& group) {
      try {
        save(files, 200, 1, group);
      } catch (const SharedError& error) {
        errors[group.rank()] = error.what();
      }
    });
    failed = calls > failures;
    files.before_change = nullptr;
    if (failed) {
      EXPECT_THAT(errors, Each(AllOf(HasSubstr(kDirectory), HasSubstr("ENOSPC"))));
    }
    EXPECT_THAT(resume(files), AnyOf(failed ? 100 : 200, 200));
  }
  EXPECT_GT(failures, 25);
}

TEST(Store, ASaveInTheBackgroundHoldsItsOwnStepAndPrunesOnlyOnceItIsWhole) {
  MemoryFileSystem files;
  save(files, 100);
  std::promise<void> disk_is_free;
  const std::shared_future<void> disk = disk_is_free.get_future().share();
  std::vector<std::unique_ptr<MemoryFileSystem>> wrecks;
  files.before_change = [&](auto /*call*/, const std::string& path) {
    if (path.ends_with("shard-00001.safetensors")) disk.wait();
    wrecks.push_back(files.after(Crash::kPowerLost));
  };
  on_ranks(2, [&](Group& group) {
    Store store(files, kDirectory, kTinyShards);
    Weights weights(200);
    Content content{
        .buffers = weights.buffers(),
        .fetch = {[](char* to, const char* from, size_t bytes) { std::copy_n(from, bytes, to); }}};
    content.manifest.mutable_progress()->set_step(200);
    bool was_told = false;
    store.begin_save(group, content, {1}, [&] { was_told = !files.exists(file_of(200, "")); });
    // Training goes on while one rank's disk is stuck.
    for (int step = 0; step < 50; ++step) {
      std::ranges::fill(weights.table, -1);
      store.advance_save(group);
      EXPECT_TRUE(store.is_saving());
    }
    group.on_leader([&] { disk_is_free.set_value(); });
    while (store.is_saving()) store.advance_save(group);
    EXPECT_EQ(was_told, group.is_leader());
  });
  files.before_change = nullptr;
  EXPECT_THAT(files.list(kDirectory), ElementsAre("step-000000200"));
  EXPECT_EQ(resume(files), 200);
  for (const auto& wreck : wrecks) EXPECT_THAT(resume(*wreck), AnyOf(100, 200));
}

TEST(Store, AllRanksFallBackPastEachKindOfDamage) {
  for (const std::string name : {"manifest.pb", "shard-00002.safetensors"}) {
    MemoryFileSystem sound;
    for (const int step : {1, 2}) save(sound, step, 2);
    const std::string content = sound.read(file_of(2, name));
    std::vector<std::optional<std::string>> variants = {std::nullopt, "", content + "x",
                                                        content.substr(0, content.size() - 1)};
    for (size_t i = 0; i < content.size(); i += 7) {
      std::string flipped = content;
      flipped[i] ^= 4;
      variants.emplace_back(flipped);
    }

    for (const auto& variant : variants) {
      const auto files = sound.after(Crash::kProcessKilled);
      files->remove(file_of(2, name));
      if (variant) files->write_synced(file_of(2, name), *variant);
      on_ranks(2, [&](Group& group) { EXPECT_EQ(resume(*files, group), 1); });
      EXPECT_THAT(files->list(kDirectory), ElementsAre("step-000000001", "step-000000002.damaged"));
    }
  }
}

TEST(Store, RefusesToStartOverWhenAllAreDamaged) {
  MemoryFileSystem files;
  save(files, 1);
  files.write_synced(file_of(1, "shard-00000.safetensors"), "junk");
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT(error_of([&] { resume(files); }),
                AllOf(HasSubstr("every checkpoint is damaged"), HasSubstr("shard-00000")));
  }
}

TEST(Store, ALaterFormatIsRefusedAndNotTakenForDamage) {
  MemoryFileSystem files;
  for (const int step : {1, 2}) save(files, step, 2);
  Manifest later;
  later.set_format_version(kFormatVersion + 1);
  later.set_checksum(hash(later.SerializeAsString()));
  files.write_synced(file_of(2, "manifest.pb"), later.SerializeAsString());
  EXPECT_THAT(error_of([&] { resume(files); }), HasSubstr("upgrade Lockstep"));
  EXPECT_TRUE(files.exists(file_of(2, "manifest.pb")));
}

TEST(Manifest, OfVersion1KeepsItsWayOfReadingData) {
  Manifest old;
  old.set_format_version(1);
  config::Data& written = *old.mutable_config()->mutable_data();
  written.add_feature()->mutable_text();
  // Field 19, `fallback_encoding`, with three bytes.
  ASSERT_TRUE(written.MergeFromString("\x9A\x01\x03GBK"));
  old.set_checksum(hash(old.SerializeAsString()));

  const config::Data data = decode_manifest(old.SerializeAsString(), "old").config().data();
  EXPECT_EQ(data.encoding(), "GBK");
  EXPECT_TRUE(config::Data::GetReflection()->GetUnknownFields(data).empty());
  EXPECT_TRUE(data.exact_labels() && data.keep_totals() && data.has_group_copies());
  EXPECT_FALSE(data.group_copies() || data.read_lists() || data.feature(0).text().cut_unspaced());
}

TEST(Store, NeverHoldsValuesThatAreNotFinite) {
  MemoryFileSystem files;
  Weights weights(1);
  weights.table.back() = INFINITY;
  EXPECT_THAT(
      error_of([&] { Store(files, kDirectory).save(solo_group(), {}, weights.buffers(), {1}); },
               ExitCode::kDiverged),
      HasSubstr("table holds values that are not finite"));
  EXPECT_THAT(files.list(kDirectory), IsEmpty());
}

TEST(Reader, NamesATensorThatIsMissingOrOfAnotherShape) {
  MemoryFileSystem files;
  save(files, 1);
  const Reader reader(files, file_of(1, ""));
  Weights weights(0);
  std::vector<Buffer> buffers = weights.buffers();
  buffers[0].shape = {4, 10};
  EXPECT_THAT(error_of([&] { reader.restore(buffers); }),
              HasSubstr("F32[10, 4], but the model needs F32[4, 10]"));
  buffers[0].key = "other";
  EXPECT_THAT(error_of([&] { reader.restore(buffers); }), HasSubstr("has no tensor \"other\""));
}

}  // namespace lockstep::checkpoint
