#include "launcher/hosts/hosts.h"

#include "base/local_files.h"
#include "tests/support/checks.h"

namespace lockstep::launcher {

TEST(Hostfile, TakesBothFormsCommentsAndRepeats) {
  const TemporaryDirectory scratch;
  EXPECT_EQ(
      read_hostfile(write_file(scratch / "h", "# rack 1\r\na slots=2 # new\r\n\r\nb.c:3\r\na")),
      (Hosts{{"a", 3}, {"b.c", 3}}));
}

TEST(Hostfile, RefusesMistakesByLineAndNamesThatAreOptions) {
  const TemporaryDirectory scratch;
  for (const auto& [text, message] : {std::pair{"a\nb slots=0", "h:2: \"0\" is not a count"},
                                      {"a gpus=2", "h:1: expected slots=N"},
                                      {"-oProxyCommand=x", "is not a host name"},
                                      {"a,b", "is not a host name"},
                                      {"# none\n", "lists no host"}}) {
    write_file(scratch / "h", text);
    EXPECT_THAT(error_of([&] { read_hostfile(scratch / "h"); }), HasSubstr(message));
  }
}

TEST(Hosts, AreFilledInOrder) {
  EXPECT_EQ(place({{"a", 2}, {"b", 2}, {"c", 2}}, 3), (Hosts{{"a", 2}, {"b", 1}}));
}

TEST(SlurmAllocation, ExpandsTaskCounts) {
  EXPECT_EQ(parse_allocation({"a", "b", "c"}, "2(x2),1"), (Hosts{{"a", 2}, {"b", 2}, {"c", 1}}));
  EXPECT_THAT(error_of([] { parse_allocation({"a"}, "2(x2)"); }), HasSubstr("does not fit"));
}

}  // namespace lockstep::launcher
