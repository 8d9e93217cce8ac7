#include "base/file_system.h"

#include "tests/support/checks.h"
#include "tests/support/memory_file_system.h"

namespace lockstep {

TEST(LocalPath, AUrlIsNone) {
  for (const char* url : {"s3://bucket/a", "hdfs:///a", "dbfs:/a", "GS://b", "git+ssh://host/a"})
    EXPECT_THAT(fault_of_path(url).value_or(""), HasSubstr("is a URL")) << url;
  EXPECT_THAT(fault_of_path("file:///a").value_or(""), HasSubstr("leave out file://"));
}

TEST(LocalPath, WhatAShellShouldHaveExpandedIsNone) {
  for (const char* path : {"~", "~/runs", "~ada/runs", "$SCRATCH/a", "${HOME}/a"})
    EXPECT_THAT(fault_of_path(path).value_or(""), HasSubstr("no shell has expanded")) << path;
}

TEST(LocalPath, OddNamesAreStillPaths) {
  for (const char* path : {"", "-", "/", "./~/a", "./s3:/a", "runs/12:30/a", "12:30/a", "lr:0.1",
                           "~backup.csv", "a/~", "data.label=a:/b"})
    EXPECT_EQ(fault_of_path(path), std::nullopt) << path;
}

TEST(LocalPath, NoFolderIsMadeOfOne) {
  MemoryFileSystem files;
  EXPECT_THAT(error_of([&] { files.make_directories("gs://bucket/a"); }), HasSubstr("is a URL"));
  EXPECT_THAT(error_of([&] { files.make_directories("~/a"); }), HasSubstr("no shell"));
  EXPECT_THAT(files.list("/"), IsEmpty());
}

}  // namespace lockstep
