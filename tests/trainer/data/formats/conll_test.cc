#include "tests/trainer/data/formats/reading.h"

namespace lockstep::data {

TEST(ConllTest, ASentenceEndsAtALineWithoutText) {
  const Reading read{.name = "a.conll"};
  EXPECT_THAT(read("\xEF\xBB\xBFNew York\tB-LOC\r\n#\tO\r\n\t\r\n\r\n\"\tO\r\nok\tO"),
              ElementsAre("1:New York+#|B-LOC+O", "5:\"+ok|O+O"));
}

TEST(ConllTest, TheWordIsTheFirstFieldAndTheTagTheLast) {
  const std::string file =
      "-DOCSTART- -X- -X- O\n\n# id = 1\nEU NNP B-NP B-ORG\nbans  VBZ B-VP O \n\n# # O O\n";
  EXPECT_THAT(Reading{.name = "eng.train"}(file), ElementsAre("4:EU+bans|B-ORG+O", "7:#|O"));
  const Reading named{.settings = "format: CONLL columns: ['w', 'pos', 'chunk', 'ner']",
                      .columns = {"w", "pos"}};
  EXPECT_THAT(named(file), ElementsAre("4:EU+bans|NNP+VBZ", "7:#|#"));
}

TEST(ConllTest, AFirstFieldThatCountsIsNoWord) {
  EXPECT_THAT(Reading{.name = "a.txt"}("1 EU B-ORG\n2 bans O\n\n1 2 O\n"),
              ElementsAre("1:EU+bans|B-ORG+O", "4:2|O"));
  EXPECT_THAT(Reading{.name = "a.conll"}("1 a O\n2 b O\n3 c O\n1 d O\n2 e O\n"),
              ElementsAre("1:a+b+c+d+e|O+O+O+O+O"));
  EXPECT_THAT(Reading{.name = "a.conll"}("1 O\n2 O\n"), ElementsAre("1:1+2|O+O"));
  const auto word = [](std::string_view number, std::string_view form, std::string_view tag) {
    return fmt::format("{}\t{}\t_\t{}\t_\t_\t0\t_\t_\tSpaceAfter=No\n", number, form, tag);
  };
  const std::string treebank = "# newdoc\n# text = don't\n" + word("1-2", "don't", "_") +
                               word("1", "do", "AUX") + word("2", "n't", "PART") +
                               word("2.1", "go", "VERB") + '\n' + word("1", "#", "SYM");
  EXPECT_THAT(Reading{.name = "a.txt"}(treebank), ElementsAre("4:do+n't|AUX+PART", "8:#|SYM"));
}

TEST(ConllTest, ALineOfAnotherShapeSpoilsOnlyItsSentence) {
  const Reading read{.name = "a.conll"};
  EXPECT_THAT(read("a O\nb\nc O\n\nd O\n"),
              ElementsAre("1! line 2 has 1 field, and the first word's has 2", "5:d|O"));
  EXPECT_THAT(read("a\nb\n"),
              ElementsAre("1! line 1 has 1 field, where a word and its tag are needed"));
  const Reading untagged{.name = "a.conll", .columns = {"text"}, .purpose = kPrediction};
  EXPECT_THAT(untagged("a\nb\n\nc\n"), ElementsAre("1:a+b", "4:c"));
}

TEST(ConllTest, ATableOfWordsWithAHeaderStaysATable) {
  EXPECT_THAT(Reading{.name = "a.tsv"}("text\tlabel\nEU\tB-ORG\n\nbans\tO\n"),
              ElementsAre("2:EU|B-ORG", "4:bans|O"));
}

}  // namespace lockstep::data
