#include "base/text.h"

#include "base/hash.h"
#include "tests/support/checks.h"

namespace lockstep {

TEST(Text, SuggestsTheNearestNameOrListsThemAll) {
  EXPECT_EQ(suggest("epoch", {"mode", "epochs"}), "did you mean \"epochs\"?");
  EXPECT_EQ(suggest("MAX", {"sum", "max"}), "did you mean \"max\"?");
  EXPECT_EQ(suggest("zzzzzz", {"a", "b"}), "the choices are \"a\", \"b\"");
}

TEST(Text, QuotedTextStaysOnOneShortLine) {
  EXPECT_EQ(quote("a\n\"b\"\x1b"), R"("a\n\"b\"\x1b")");
  EXPECT_EQ(quote(std::string(200, 'x')), '"' + std::string(80, 'x') + "\"...");
}

TEST(Text, ListsTolerateSpacesAndEmptyItems) {
  EXPECT_THAT(split_list(" a, b,,c,"), ElementsAre("a", "b", "c"));
  EXPECT_EQ(parse_integer("12"), 12);
  EXPECT_EQ(parse_integer("12x"), std::nullopt);
}

TEST(Hash, IsXxh3WhetherInOnePartOrMany) {
  EXPECT_EQ(hash(""), 0x2D06800538D394C2U);
  Hasher parts;
  parts.add("lock");
  parts.add("step");
  EXPECT_EQ(parts.digest(), hash("lockstep"));
}

}  // namespace lockstep
