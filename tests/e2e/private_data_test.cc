#include <sys/stat.h>

#include <filesystem>

#include "tests/e2e/job_test.h"

namespace lockstep {

class PrivateDataTest : public JobTest {
 protected:
  PrivateDataTest() {
    for (const char* name : {"train.csv", "valid.csv"}) set_mode(name, 0644);
  }
  ~PrivateDataTest() override { ::umask(umask_); }

  void set_mode(const std::string& name, mode_t mode) const {
    ASSERT_EQ(::chmod(path(name).c_str(), mode), 0);
  }

  /// The paths below `folder` that let in other users, or else those that do not.
  Words entries(const std::string& folder, bool are_open) const {
    Words found;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path(folder))) {
      const bool is_open = (static_cast<mode_t>(entry.status().permissions()) & 077) != 0;
      if (is_open == are_open) found.push_back(entry.path());
    }
    return found;
  }
  Words open_in(const std::string& folder) const { return entries(folder, true); }
  Words closed_in(const std::string& folder) const { return entries(folder, false); }

 private:
  mode_t umask_ = ::umask(022);
};
INSTANTIATE_TEST_SUITE_P(, PrivateDataTest, testing::Values(Device::kCpu),
                         [](auto&) { return "cpu"; });

TEST_P(PrivateDataTest, ARunIsOpenUntilItsDataIsClosed) {
  ASSERT_EQ(train("a", {"--stop_at_step=6"}).code, 75);
  EXPECT_THAT(closed_in("a"), IsEmpty());
  write_file(path("a/notes.txt"), "mine");
  set_mode("valid.csv", 0600);
  ASSERT_THAT(train("a", {}, 2), Succeeds());
  EXPECT_THAT(open_in("a"), ElementsAre(path("a/notes.txt")));
}

TEST_P(PrivateDataTest, OnePrivatePartClosesItsEntriesInASharedCache) {
  write_rows("part-1.csv", 20);
  write_rows("part-2.csv", 9);
  set_mode("part-2.csv", 0600);
  ASSERT_THAT(train("a", {"--dry_run", "data.train=" + path("part-*.csv"),
                          "data.cache_dir=" + path("all/cache")}),
              Succeeds());
  EXPECT_THAT(open_in("all"), ElementsAre(path("all/cache")));
  EXPECT_THAT(closed_in("all"), Not(IsEmpty()));
}

TEST_P(PrivateDataTest, WhatASharedCacheHeldOfOpenDataIsClosedWithIt) {
  const Words shared = {"--dry_run", "data.cache_dir=" + path("cache")};
  ASSERT_THAT(train("a", shared), Succeeds());
  EXPECT_THAT(open_in("cache"), testing::Contains(testing::EndsWith("train.records")));
  set_mode("train.csv", 0600);
  ASSERT_THAT(train("a", shared), Succeeds());
  EXPECT_THAT(open_in("cache"), Each(Not(AnyOf(HasSubstr("/train."), HasSubstr("/summary.")))));
}

TEST_P(PrivateDataTest, AnExportIsAsPrivateAsItsCheckpoint) {
  set_mode("train.csv", 0600);
  ASSERT_THAT(train("a"), Succeeds());
  ASSERT_THAT(ckpt({"export", path("a"), path("out")}), Succeeds());
  EXPECT_THAT(open_in("out"), IsEmpty());
}

TEST_P(PrivateDataTest, AForkStaysAsPrivateAsItsParentEvenOnceThatIsGone) {
  ASSERT_EQ(train("parent", {"--stop_at_step=3"}).code, 75);
  set_mode("parent", 0700);
  ASSERT_EQ(train("fork", {"--resume_from", path("parent"), "--stop_at_step=6"}).code, 75);
  EXPECT_THAT(open_in("fork"), IsEmpty());
  local_file_system().remove_all(path("parent"));
  ASSERT_THAT(train("fork"), Succeeds());
  EXPECT_THAT(open_in("fork"), IsEmpty());
}

TEST_P(PrivateDataTest, TheLauncherHidesAnErrorThatQuotesARow) {
  write_file(path("valid.csv"), "text,label\nw1,diagnosis\n");
  set_mode("valid.csv", 0600);
  ASSERT_EQ(Running(launcher("a", {}, 2)).finish().code, 2);
  EXPECT_THAT(status("a").error, HasSubstr("diagnosis"));
  EXPECT_THAT(open_in("a"), IsEmpty());
}

}  // namespace lockstep
