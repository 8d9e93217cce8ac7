#include "tests/trainer/init/guessing.h"

namespace lockstep::init {
namespace {

/// Of five labels, a row has one, and every third row two or three.
std::vector<std::string> label_set(int row, std::string_view prefix) {
  std::vector<std::string> labels;
  for (int i = 0; i < (row % 3 == 0 ? 2 + row % 2 : 1); ++i)
    labels.push_back(fmt::format("{}{}", prefix, (row + i) % 5));
  return labels;
}

std::string words_and_tags(int row, std::string_view format) {
  const std::vector<std::string> words =
      split_list(sentence(row) + (row % 2 == 0 ? " here" : ""), ' ');
  std::vector<std::string> tags(words.size(), "O");
  tags[1] = "B-NUM";
  return fmt::format(fmt::runtime(format), join(words, R"(", ")"), join(tags, R"(", ")"),
                     join(words, " "), join(tags, " "));
}

}  // namespace

TEST(LabelListsTest, SeveralLabelsAreGuessedInEachOfTheirForms) {
  const auto file = [](std::string header, std::string_view format, std::string_view prefix,
                       std::string_view mark) {
    return lines_of(std::move(header), 90, [&](int row) {
      return fmt::format(fmt::runtime(format), sentence(row), join(label_set(row, prefix), mark));
    });
  };
  for (const auto& [name, content, separator] : std::vector<std::array<std::string, 3>>{
           {"a.txt", file("", "{1} {0}", "__label__t", " "), ""},
           {"a.jsonl", file("", R"({{"text": "{}", "topics": ["{}"]}})", "t", R"(", ")"), ""},
           {"a.csv", file("text,topics\n", "{},\"['{}']\"", "t", "', '"), ""},
           {"a.csv", file("text,labels\n", "{},{}", "t", "|"), "|"},
           {"a.tsv", file("", "{}\t{}", "", ","), ","}}) {
    const Guess found = guess(name, content);
    EXPECT_EQ(found.task(), Task::kMultiLabel) << found.text;
    EXPECT_EQ(found.data().label_separator(), separator);
    EXPECT_EQ(found.summary.label_size(), 5) << found.text;
  }
}

TEST(LabelListsTest, AClassWithACommaAndAListThatIsAFeatureStayWhatTheyAre) {
  const std::array towns = {"Salem, OR", "Salem, MA", "Paris", "Bend, OR"};
  EXPECT_EQ(guess("a.tsv", lines_of("text\tlabel\n", 90,
                                    [&](int row) { return sentence(row) + '\t' + towns[row % 4]; }))
                .task(),
            Task::kClasses);
  const Guess films = guess("a.csv", lines_of("liked,genres\n", 90, [](int row) {
                              return fmt::format("{},\"['{}']\"", yes_or_no(row / 7),
                                                 join(label_set(row, "g"), "', '"));
                            }));
  EXPECT_EQ(films.data().label(), "liked");
}

TEST(LabelListsTest, TaggingIsGuessedFromConllAndFromListsThatLineUp) {
  const std::string conll =
      lines_of("", 40, [](int row) { return fmt::format("in O\nTown{} B-LOC\n", row); });
  EXPECT_EQ(guess("train.txt", conll).data().format(), config::Data::CONLL);
  for (const Guess& found :
       {guess("train.txt", conll),
        guess("a.jsonl", lines_of("", 40,
                                  [](int row) {
                                    return words_and_tags(
                                        row, R"({{"ner": ["{1}"], "tokens": ["{0}"]}})");
                                  })),
        guess("a.csv", lines_of("sentence,labels\n", 40,
                                [](int row) { return words_and_tags(row, "{2},{3}"); }))}) {
    EXPECT_EQ(found.task(), Task::kTagging) << found.text;
    EXPECT_EQ(found.summary.label_size(), 2);
  }
  const std::string speech =
      lines_of("", 40, [](int row) { return fmt::format("the DET\nw{} NOUN\n", row); });
  EXPECT_THAT(guess("pos.txt", speech, {.task = Task::kTagging}).summary.label(),
              ElementsAre("DET", "NOUN"));
  EXPECT_THAT(refusal("a.csv",
                      lines_of("text,label\n", 40,
                               [](int row) { return sentence(row) + ',' + yes_or_no(row); }),
                      {.task = Task::kTagging}),
              HasSubstr("--task tagging needs a column of words"));
}

TEST(LabelListsTest, TheWordOIsNoTag) {
  const auto word = [](int row) { return row == 0 ? "O" : fmt::format("w{}", row); };
  const Request tagging{.task = Task::kTagging};
  for (const Guess& found :
       {guess("a.conll",
              lines_of("", 40, [&](int row) { return "the\tDET\n" + word(row) + "\tNOUN\n"; })),
        guess("a.jsonl",
              lines_of("", 40,
                       [&](int row) {
                         return fmt::format(
                             R"({{"tokens": ["the", "{}"], "kinds": ["DET", "NOUN"]}})", word(row));
                       }),
              tagging)}) {
    EXPECT_THAT(found.summary.label(), ElementsAre("DET", "NOUN"));
    EXPECT_THAT(found.notes, HasSubstr(R"(The first row has "the", "O")"));
  }
}

TEST(LabelListsTest, ASmallFileOfLongLinesCountsAsReadWhole) {
  const std::string conll =
      lines_of("", 900, [](int row) { return fmt::format("in {0:x<200} O\nT{0} x B-LOC\n", row); });
  EXPECT_FALSE(guess("a.conll", conll).data().has_max_bad_rows());
}

TEST(LabelListsTest, NamedFieldsAndTuplesAreUnderstood) {
  Request named = given("columns: ['word', 'pos', 'ner']");
  named.label = "pos";
  const std::string conll =
      lines_of("", 40, [](int row) { return fmt::format("\" Q O\nTown{} N B-LOC\n", row); });
  EXPECT_THAT(guess("eng.train", conll, named).summary.label(), ElementsAre("N", "Q"));
  const std::string tuples = lines_of("text,labels\n", 90, [](int row) {
    return fmt::format("{},\"('{}',)\"", sentence(row), join(label_set(row, "g"), "', '"));
  });
  EXPECT_THAT(guess("a.csv", tuples).summary.label(), ElementsAre("g0", "g1", "g2", "g3", "g4"));
}

TEST(RareClassesTest, ImbalanceIsWeightedButForStraysAndRisks) {
  const auto weights_for = [](const std::function<std::string(int)>& row) {
    return guess("a.csv", lines_of("x,label\n", 300, row)).data().class_weights();
  };
  const auto label = [](int row, int rare) {
    return row < 2 * rare ? fmt::format(",rare{}", row % 2) : ",common";
  };
  EXPECT_EQ(weights_for([&](int row) { return sentence(row) + label(row, 10); }),
            config::Data::BALANCED);
  EXPECT_EQ(weights_for([&](int row) { return sentence(row) + label(row, 60); }),
            config::Data::EQUAL);
  EXPECT_EQ(weights_for([&](int row) { return sentence(row) + label(row, 1); }),
            config::Data::EQUAL);
  EXPECT_EQ(weights_for([](int row) { return fmt::format("{}.5,{:d}", row % 37, row % 30 == 0); }),
            config::Data::EQUAL);
}

TEST(RareClassesTest, TheColumnOfWeightsIsNoFeature) {
  const std::string rows = lines_of("text,w,label\n", 60, [](int row) {
    return fmt::format("{},{}.5,{}", sentence(row), row % 3, yes_or_no(row));
  });
  EXPECT_THAT(guess("a.csv", rows, given("weight: 'w'")).features(), ElementsAre("text: text"));
  EXPECT_THAT(refusal("a.csv", rows, given("weight: 'mass'")),
              HasSubstr("data.weight: there is no column \"mass\""));
}

}  // namespace lockstep::init
