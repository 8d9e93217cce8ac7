#include "tests/trainer/init/guessing.h"

namespace lockstep::init {

TEST(InitPrivacyTest, CellsAreQuotedOnStderrAndNotInTheConfig) {
  const std::string rows = lines_of("text,rent,label\n", 40, [](int row) {
    return fmt::format("{},{},{}", sentence(row), row == 20 ? "s3cret" : fmt::format("{}.5", row),
                       row == 9 ? "hunter2" : yes_or_no(row));
  });
  const Guess made = guess("a.csv", rows);
  for (const char* cell : {"hunter2", "s3cret"}) {
    EXPECT_THAT(made.notes, HasSubstr(cell));
    EXPECT_THAT(made.text, testing::Not(HasSubstr(cell)));
  }
}

TEST(InitPrivacyTest, ALanguageModelKeepsTheWordsOfOneRowOnlyOnRequest) {
  const Guess tiny = guess("a.txt", "the cat sat\nthe dog ran\n");
  EXPECT_THAT(tiny.summary.vocabulary(0).token(), ElementsAre("<eos>", "the"));
  for (const char* text : {"a rose is a rose\n", "one one\ntwo two\n"}) {
    EXPECT_THAT(refusal("a.txt", text, {.task = Task::kNextToken}), HasSubstr("min_count=1"));
    const Guess asked = guess("a.txt", text, {.task = Task::kNextToken, .min_count = 1});
    EXPECT_EQ(asked.data().feature(0).text().min_count(), 1);
  }
}

}  // namespace lockstep::init
