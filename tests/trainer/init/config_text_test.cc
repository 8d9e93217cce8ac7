#include "tests/trainer/init/guessing.h"

namespace lockstep::init {
namespace {

TEST(ConfigText, UsersTextStaysText) {
  const Guess found =
      guess("a \"b\"\nseed: 5 #.csv", lines_of("\"te\"\"xt\nseed: 6\",la\\bel}\n", 40, [](int i) {
              return i == 7 ? "short" : sentence(i) + (i % 2 == 0 ? ",\"x\nseed: 7\"" : ",'");
            }));
  EXPECT_THAT(found.features(), ElementsAre("text: te\"xt\nseed: 6"));
  EXPECT_EQ(found.data().label(), "la\\bel}");
  EXPECT_THAT(found.data().train(), HasSubstr("a \"b\"\nseed: 5 #.csv"));
  EXPECT_EQ(found.job.name(), "a_b_seed_5");
  EXPECT_THAT(found.text, Not(HasSubstr("\nseed")));
}

TEST(ConfigText, NotesStandAboveTheirFieldsAndLongListsWrap) {
  std::string header = "label";
  for (int column = 0; column < 40; ++column) header += fmt::format(",width{}", column);
  const Guess found = guess("a.csv", lines_of(header + "\n", 30, [](int i) {
                              std::string row = yes_or_no(i);
                              for (int column = 0; column < 40; ++column)
                                row += fmt::format(",{}.5", i + column);
                              return row;
                            }));
  EXPECT_THAT(found.text, HasSubstr("--label names another.\n  label: \"label\"\n"));
  for (const std::string& line : split_list(found.text, '\n')) {
    EXPECT_TRUE(line.size() <= 100 || line.starts_with("train:")) << line;
  }
}

TEST(ConfigText, AVectorKeepsANameThatALayerOrFeatureWouldHave) {
  const Guess found =
      guess("a.csv", lines_of("embedding_0,text,note,label\n", 30, [](int i) {
              return fmt::format("0.5 {0},1.5 {0},{1},{2}", i, sentence(i), yes_or_no(i));
            }));
  EXPECT_THAT(found.features(),
              ElementsAre("text_: note", "embedding_0: embedding_0", "text: text"));
}

TEST(ShellWord, QuotesAllButPlainWords) {
  EXPECT_EQ(shell_word("data/a-1.csv"), "data/a-1.csv");
  EXPECT_EQ(shell_word("$(x) *"), "'$(x) *'");
  EXPECT_EQ(shell_word("it's\n"), R"('it'\''s'$'\012''')");
}

}  // namespace
}  // namespace lockstep::init
