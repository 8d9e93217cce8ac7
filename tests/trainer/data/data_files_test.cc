#include "trainer/data/corpus.h"

#include <csignal>
#include <filesystem>
#include <fstream>

#include "run/stop_signal.h"
#include "tests/trainer/data/corpus_test.h"
#include "trainer/data/formats/byte_reader.h"
#include "trainer/data/tokenizer.h"

namespace lockstep::data {

class DataFilesTest : public CorpusTest {
 protected:
  static int64_t bytes_read_by(const std::function<void()>& work) {
    const auto so_far = [] {
      std::string name;
      int64_t bytes = 0;
      std::ifstream("/proc/self/io") >> name >> bytes;
      return bytes;
    };
    const int64_t before = so_far();
    work();
    return so_far() - before;
  }

  /// In a process of its own, with SIGUSR1 pending.
  static void expect_to_give_way(const std::function<void()>& work) {
    GTEST_FLAG_SET(death_test_style, "fast");
    const auto run = [&] {
      catch_stop_signals();
      std::raise(SIGUSR1);
      std::_Exit(error_of(work, ExitCode::kStopped) == "SIGUSR1" ? 0 : 1);
    };
    EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
  }

  uint64_t hash_parts() const { return DataFiles(scratch_ / "*.part").content_hash(cache_); }

  Cache cache_{scratch_ / "cache"};
};

TEST_F(DataFilesTest, OnlyAFileThatHasChangedIsHashedAgain) {
  constexpr int64_t kSize = 1 << 20;
  const std::string first = write_file(scratch_ / "1.part", std::string(kSize, 'a'));
  write_file(scratch_ / "2.part", std::string(kSize, 'b'));
  uint64_t original = 0;
  const int64_t cold = bytes_read_by([&] { original = hash_parts(); });
  if (cold == 0) GTEST_SKIP() << "this kernel does not count the bytes that a process reads";
  EXPECT_EQ(cold / kSize, 2);
  EXPECT_LT(bytes_read_by([&] { EXPECT_EQ(hash_parts(), original); }), 4096);

  write_file(first, std::string(kSize, 'a'));
  EXPECT_EQ(bytes_read_by([&] { EXPECT_EQ(hash_parts(), original); }) / kSize, 1);
}

TEST_F(DataFilesTest, AChangeThatKeepsSizeAndMtimeIsSeenHoweverSoonItComes) {
  const std::string part = write_file(scratch_ / "1.part", "0");
  const auto mtime = std::filesystem::last_write_time(part);
  uint64_t before = hash_parts();
  for (char digit = '1'; digit <= '9'; ++digit) {
    write_file(part, {&digit, 1});
    std::filesystem::last_write_time(part, mtime);
    const uint64_t now = hash_parts();
    EXPECT_NE(std::exchange(before, now), now);
  }
}

TEST_F(DataFilesTest, ASecondStartReadsNoData) {
  std::string rows = "text,y\n";
  for (int row = 0; row < 20'000; ++row) rows += fmt::format("w{} of many,{}\n", row % 9, row % 2);
  load(text_feature(), rows);
  const auto start = [&] {
    const Corpus corpus(config_, cache_, 1);
    EXPECT_EQ(corpus.encode(corpus.summary()).train.size(), 20'000);
  };
  EXPECT_LT(bytes_read_by(start), 4096);
}

TEST_F(DataFilesTest, DataThatChangesDuringPreparationLeavesNoEntry) {
  const std::string_view rows = "text,y\na,p\nb,n\n";
  load(text_feature(), rows);
  const Summary summary = summary_;
  // Sound rows, torn ones and none at all are no fault of the data that was asked for.
  for (const std::string_view later : {"text,y\nb,p\na,n\n", "text,y\na,p\nb", ""}) {
    local_file_system().remove_all(scratch_ / "cache");
    const Corpus corpus(config_, cache_, 1);
    write_file(scratch_ / "t.csv", later);
    if (later.empty()) local_file_system().remove(scratch_ / "t.csv");
    EXPECT_THAT(error_of([&] { corpus.encode(summary); }, ExitCode::kFailure),
                HasSubstr("t.csv changed while it was being read"));
    load(text_feature(), rows);
    EXPECT_THAT(ids(), ElementsAre(1, 2));
  }
}

TEST_F(DataFilesTest, AReaderNoticesAWriteButNotAReplacement) {
  const std::string content(200'000, 'a');
  ByteReader replaced(write_file(scratch_ / "a", content));
  local_file_system().replace(scratch_ / "a", "new");
  std::string seen;
  for (std::string_view more; !(more = replaced.next()).empty();) seen += more;
  EXPECT_EQ(seen, content);

  ByteReader rewritten(write_file(scratch_ / "a", content));
  rewritten.next();
  write_file(scratch_ / "a", "new");
  EXPECT_THAT(error_of([&] { rewritten.next(); }, ExitCode::kFailure), HasSubstr("changed while"));
}

TEST_F(DataFilesTest, EveryLongPhaseGivesWayToAStopSignal) {
  std::string text;
  while (text.size() < 300'000) text += "word ";
  const std::string part = write_file(scratch_ / "1.part", text);
  expect_to_give_way([&] { hash_parts(); });
  expect_to_give_way([&] { ByteReader(part).next(); });
  for (const auto split : {split_words, split_at_whitespace}) {
    expect_to_give_way([&] { split(text, [](std::string_view) { return true; }); });
  }
  cache_.get({"held", {"a"}, [&](Cache::Writer& /*output*/) {
                expect_to_give_way([&] { cache_.get({"held", {"a"}}); });
              }});
}

}  // namespace lockstep::data
