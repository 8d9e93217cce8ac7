#include "base/privacy.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <filesystem>

#include "base/bytes.h"
#include "base/file_system.h"
#include "base/local_files.h"
#include "tests/support/checks.h"

namespace lockstep {

class PrivacyTest : public testing::Test {
 protected:
  static constexpr gid_t kOtherGroup = 4321;

  PrivacyTest() { folder("out", 0755); }

  std::string path(const std::string& name) const { return scratch_ / name; }
  std::string file(const std::string& name, mode_t mode) const {
    ::chmod(write_file(path(name), "rows").c_str(), mode);
    return path(name);
  }
  std::string folder(const std::string& name, mode_t mode) const {
    local_file_system().make_directory(path(name));
    ::chmod(path(name).c_str(), mode);
    return path(name);
  }
  mode_t mode_of(const std::string& name) const {
    return static_cast<mode_t>(std::filesystem::status(path(name)).permissions());
  }

  /// In a process of its own, since nothing widens the umask again.
  void act_on(const std::vector<std::string>& sources, const std::string& destination,
              const std::function<void()>& action) const {
    const pid_t child = ::fork();
    if (child == 0) {
      ::umask(022);
      keep_as_private_as(sources, {path(destination)});
      action();
      ::_exit(0);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }

  /// The mode of a new file in `destination`.
  mode_t made_from(const std::vector<std::string>& sources,
                   const std::string& destination = "out") {
    const std::string name = fmt::format("{}/made-{}", destination, ++made_);
    act_on(sources, destination, [&] { write_file(path(name), "ids"); });
    return mode_of(name);
  }

  /// Gives `permissions` to one more user, and `others` to the group and the rest.
  static bool set_acl(const std::string& path, const char* attribute, uint16_t permissions,
                      uint16_t others) {
    const posix_acl_xattr_header header{POSIX_ACL_XATTR_VERSION};
    const std::vector<posix_acl_xattr_entry> entries = {{ACL_USER_OBJ, 7, ~0U},
                                                        {ACL_USER, permissions, 1234},
                                                        {ACL_GROUP_OBJ, others, ~0U},
                                                        {ACL_MASK, 5, ~0U},
                                                        {ACL_OTHER, others, ~0U}};
    const std::string acl = std::string(bytes_of(&header, 1)).append(bytes_of(entries));
    return ::setxattr(path.c_str(), attribute, acl.data(), acl.size(), 0) == 0;
  }

 private:
  TemporaryDirectory scratch_;
  int made_ = 0;
};

TEST_F(PrivacyTest, TheMostPrivateSourceDecides) {
  const std::string open = file("open", 0444);
  EXPECT_EQ(made_from({open, path("missing"), ""}), 0644);
  EXPECT_EQ(made_from({open, file("team", 0640)}), 0640);
  EXPECT_EQ(made_from({file("mine", 0400), path("team"), open}), 0600);
  EXPECT_EQ(made_from({file("all_but_the_group", 0604)}), 0600);
}

TEST_F(PrivacyTest, AFolderOnTheWayCountsUnlessTheDestinationIsInItToo) {
  folder("home", 0700);
  folder("home/data", 0755);
  folder("home/runs", 0755);
  const std::string rows = file("home/data/rows", 0644);
  EXPECT_EQ(made_from({rows}), 0600);
  EXPECT_EQ(made_from({rows}, "home/runs"), 0644);
  folder("home", 0711);
  EXPECT_EQ(made_from({rows}), 0644);
}

TEST_F(PrivacyTest, LinksAreFollowedAtBothEnds) {
  folder("vault", 0700);
  std::filesystem::create_symlink(file("vault/rows", 0644), path("link"));
  EXPECT_EQ(made_from({path("link")}), 0600);
  std::filesystem::create_symlink(path("out"), path("vault/way_out"));
  EXPECT_EQ(made_from({path("vault/rows")}, "vault/way_out"), 0600);
}

TEST_F(PrivacyTest, AFolderStandsForItsFiles) {
  const std::string model = folder("model", 0755);
  file("model/manifest", 0644);
  EXPECT_EQ(made_from({model}), 0644);
  file("model/weights", 0600);
  EXPECT_EQ(made_from({model}), 0600);
}

TEST_F(PrivacyTest, OnlyTheGroupOfTheSourceMayRead) {
  const std::string rows = file("rows", 0640);
  if (::chown(rows.c_str(), -1, kOtherGroup) != 0) GTEST_SKIP() << "cannot change a file's group";
  EXPECT_EQ(made_from({rows}), 0600);
  ASSERT_EQ(::chown(folder("project", 0775).c_str(), -1, kOtherGroup), 0);
  EXPECT_EQ(made_from({rows}, "project"), 0600);
  folder("project", 02775);
  EXPECT_EQ(made_from({rows}, "project"), 0640);
  EXPECT_EQ(made_from({file("ours", 0640)}, "project"), 0600);
}

TEST_F(PrivacyTest, AccessControlListsCount) {
  const std::string rows = file("rows", 0644);
  if (!set_acl(rows, "system.posix_acl_access", 4, 4)) GTEST_SKIP() << "no ACLs here";
  EXPECT_EQ(made_from({rows}), 0644);
  ASSERT_TRUE(set_acl(rows, "system.posix_acl_access", 0, 4));
  EXPECT_EQ(made_from({rows}), 0600);
  ASSERT_TRUE(set_acl(rows, "system.posix_acl_access", 4, 0));
  EXPECT_EQ(made_from({rows}), 0600);
  ASSERT_TRUE(set_acl(folder("generous", 0755), "system.posix_acl_default", 5, 5));
  EXPECT_EQ(made_from({file("team", 0640)}, "generous"), 0600);
}

TEST_F(PrivacyTest, ClosesWhatWasMadeEarlierButNothingBehindALink) {
  folder("out/old", 0755);
  file("out/old/weights", 0664);
  std::filesystem::create_symlink(file("elsewhere", 0644), path("out/old/link"));
  const auto close = [&] {
    withhold(path("out/old"));
    withhold(path("out/missing"));
  };
  act_on({file("rows", 0644)}, "out", close);
  EXPECT_EQ(mode_of("out/old/weights"), 0664);
  act_on({file("rows", 0640)}, "out", close);
  EXPECT_EQ(mode_of("out/old/weights"), 0660);
  act_on({file("rows", 0600)}, "out", close);
  EXPECT_EQ(mode_of("out/old/weights"), 0600);
  EXPECT_EQ(mode_of("out/old"), 0700);
  EXPECT_EQ(mode_of("elsewhere"), 0644);
}

}  // namespace lockstep
