#include "trainer/data/cache.h"

#include <atomic>
#include <filesystem>
#include <future>

#include "base/hash.h"
#include "base/local_files.h"
#include "tests/support/checks.h"
#include "trainer/data/key_table.h"

namespace lockstep::data {

class CacheTest : public testing::Test {
 protected:
  Cache::Entry get_entry(const std::function<void(Cache::Writer&)>& make,
                         Seconds patience = Seconds(600)) const {
    return Cache(scratch_.path(), patience).get({"entry", {"a", "empty"}, make});
  }

  Cache::Entry get_entry() {
    return get_entry([&](Cache::Writer& output) {
      ++times_made_;
      output.append("a", content_.substr(0, 5));
      output.append("a", content_.substr(5));
    });
  }

  std::string get() {
    const Cache::Entry entry = get_entry();
    return entry.at("a").read_all() + entry.at("empty").read_all();
  }

  /// Says whether the change to entry/a shows in its mtime, as a failing disk's does not.
  void shift_mtime(std::chrono::seconds shift) const {
    std::filesystem::last_write_time(file_,
                                     std::filesystem::last_write_time(scratch_ / "entry") + shift);
  }

  TemporaryDirectory scratch_;
  std::string file_ = scratch_ / "entry/a";
  std::string content_ = std::string(20'000, 'x') + "end";
  std::atomic<int> times_made_ = 0;
};

TEST_F(CacheTest, OneOfManyMakesAnEntryAndAllGetIt) {
  std::vector<std::future<std::string>> results;
  for (int i = 0; i < 8; ++i)
    results.push_back(std::async(std::launch::async, [&] { return get(); }));
  for (auto& result : results) EXPECT_EQ(result.get(), content_);
  EXPECT_EQ(times_made_, 1);
}

TEST_F(CacheTest, EveryRangeOfEverySizeOfFileReadsBack) {
  for (const size_t size : {0, 1, 119, 120, 121, 240, 4000}) {
    std::string content;
    while (content.size() < size) content += static_cast<char>(content.size() % 251);
    CheckedFileWriter writer(local_file_system(), scratch_ / "file", 7);
    writer.append(content);
    writer.close();
    const CheckedFile file(scratch_ / "file", 7);
    ASSERT_EQ(file.size(), size);
    for (size_t begin = 0; begin <= size; begin += size / 130 + 1) {
      for (size_t end = begin; end <= size; end += size / 130 + 1) {
        std::string part(end - begin, '\0');
        file.read(begin, std::as_writable_bytes(std::span(part)));
        ASSERT_EQ(part, content.substr(begin, end - begin));
      }
    }
    std::byte beyond{};
    EXPECT_FALSE(file.try_read(size, {&beyond, 1}));
  }
}

TEST(InlineHashTest, ItIsTheSameFunction) {
  const std::string block(120, 'x');
  EXPECT_EQ(inline_hash(block, 3), hash(block, 3));
  EXPECT_EQ(inline_hash_combine(3, 4), hash_combine(3, 4));
}

TEST_F(CacheTest, AFileThatWasTamperedWithIsMadeAgainAtOnce) {
  get();
  const std::vector<std::function<void()>> harms = {
      [&] {
        damage_file(file_);
        shift_mtime(std::chrono::seconds(1));
      },
      [&] { write_file(file_, ""); }, [&] { std::filesystem::resize_file(file_, 1280); },
      [&] { write_file(file_, read_file(scratch_ / "entry/empty")); },
      [&] { local_file_system().remove(file_); }};
  for (int expected = 1; const auto& harm : harms) {
    harm();
    EXPECT_EQ(get(), content_);
    EXPECT_EQ(times_made_, ++expected);
  }
}

TEST_F(CacheTest, SilentDamageIsFoundOnlyByReadingAndThenMended) {
  get();
  damage_file(file_);
  shift_mtime(std::chrono::seconds(-1));
  const CheckedFile file = get_entry().at("a");
  std::string start(100, '\0');
  file.read(0, std::as_writable_bytes(std::span(start)));
  EXPECT_EQ(times_made_, 1);
  EXPECT_THAT(error_of([&] { file.read_all(); }, ExitCode::kFailure),
              HasSubstr("entry/a is damaged"));
  EXPECT_EQ(get(), content_);
}

TEST_F(CacheTest, AChangeAfterTheFirstReadIsFoundToo) {
  const std::vector<std::function<void()>> harms = {
      [&] { damage_file(file_); }, [&] { std::filesystem::resize_file(file_, 0); },
      [&] { std::filesystem::resize_file(file_, 19'000); }};
  for (const auto& harm : harms) {
    const CheckedFile file = get_entry().at("a");
    ASSERT_EQ(file.read_all(), content_);
    harm();
    EXPECT_THAT(error_of([&] { file.read_all(); }, ExitCode::kFailure),
                HasSubstr("the next start makes it again"));
  }
}

TEST_F(CacheTest, ADeletedEntryStaysReadable) {
  const CheckedFile file = get_entry().at("a");
  local_file_system().remove_all(scratch_ / "entry");
  EXPECT_EQ(file.read_all(), content_);
}

TEST_F(CacheTest, AFailureLeavesNoEntry) {
  const auto fail = [](Cache::Writer& output) {
    output.append("a", "half");
    throw InputError("bad row");
  };
  EXPECT_EQ(error_of([&] { get_entry(fail); }), "bad row");
  EXPECT_THAT(local_file_system().list(scratch_.path()), ElementsAre("entry.lock"));
  EXPECT_EQ(get(), content_);
}

TEST_F(CacheTest, AMakerThatIsStuckIsGivenUpOn) {
  get_entry([&](Cache::Writer& /*output*/) {
    EXPECT_THAT(error_of([&] { get_entry(nullptr, Seconds(0.05)); }, ExitCode::kFailure),
                HasSubstr("has done nothing for 0.05 s"));
  });
}

TEST_F(CacheTest, FilesOfOthersAreNeitherReadNorRemoved) {
  get();
  std::vector<std::string> foreign;
  for (const std::string folder : {"entry", "entry/stray", "entry.tmp", "entry.old.tmp"}) {
    local_file_system().make_directory(scratch_ / folder);
    foreign.push_back(write_file(scratch_ / (folder + "/notes"), "mine"));
  }
  EXPECT_EQ(get(), content_);
  EXPECT_EQ(times_made_, 1);
  write_file(file_, "");
  error_of([&] { get_entry([](Cache::Writer&) { throw InputError("bad row"); }); });
  EXPECT_EQ(get(), content_);
  for (const std::string& path : foreign) EXPECT_EQ(read_file(path), "mine");
}

}  // namespace lockstep::data
