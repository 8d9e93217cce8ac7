#include "tests/trainer/data/formats/reading.h"

namespace lockstep::data {
namespace {

const Reading csv;
const Reading tsv{.name = "a.tsv"};

}  // namespace

TEST(Csv, LineEndingsAndAByteOrderMarkChangeNothing) {
  const std::vector<std::string> lines = {"Text, LABEL ,", R"("a, ""b"")", "c\",x", "", ",,",
                                          "5\" nail,y,"};
  for (const std::string ending : {"\n", "\r\n", "\r"}) {
    const std::string file = join(lines, ending);
    for (const std::string& content : {file, file + ending, "\xEF\xBB\xBF" + file}) {
      EXPECT_THAT(csv(content), ElementsAre("2:a, \"b\"\nc|x", "6:5\" nail|y"));
    }
  }
}

TEST(Csv, InTsvAQuoteIsTextUnlessItEnclosesTheCell) {
  EXPECT_THAT(
      tsv("text\tlabel\n\"great\tp\nok\"\tn\n\"Jaws\" is\tp\n\"a \"\"b\"\"\"\tn\n\"c\nd\"\tp\n"),
      ElementsAre("2:\"great|p", "3:ok\"|n", "4:\"Jaws\" is|p", "5:a \"b\"|n", "6:c\nd|p"));
  EXPECT_THAT(tsv("label\ttext\np\t\"a\n\nb\"\nn\t\"c\td\"\np\t\"open\nn\t\"last"),
              ElementsAre("2:a\n\nb|p", "5:c\td|n", "6:\"open|p", "7:\"last|n"));
  EXPECT_THAT(tsv("text\tlabel\n\"a\tb\"\n"), ElementsAre("2:\"a|b\""));
}

TEST(Csv, BrokenFilesAreRefusedWithTheirLine) {
  EXPECT_THAT(csv.error(""), HasSubstr("a.csv:1: the file is empty"));
  EXPECT_THAT(csv.error("txt,label\n"),
              HasSubstr("a.csv:1: the header has no column \"text\"; did you mean \"txt\"?"));
  EXPECT_THAT(csv.error("Export\n\ntxt;label\na;b\n"),
              HasSubstr("a.csv:3: the header has no column \"text\"; did you mean \"txt\"?"));
  EXPECT_THAT(csv.error("text,label,text\n"), HasSubstr("2 columns named \"text\""));
  EXPECT_THAT(csv.error("good,p\nbad,n\n"), HasSubstr("set data.columns"));
  EXPECT_THAT(csv.error("text^label\n"), HasSubstr("set data.delimiter"));
  EXPECT_THAT(csv.error("text,label\n\"a,x\nb,y\n"),
              HasSubstr("a.csv:2: a quoted cell is not closed"));
  EXPECT_THAT(csv.error("text,label\n\"a,x\n\"b\",y\n"),
              HasSubstr("a.csv:2: a quoted cell is not closed"));
  EXPECT_THAT(csv("text,label\n" + std::string(1'000'000, ',')),
              ElementsAre("2! the row has more than 1000000 cells"));
}

TEST(Csv, ReadingGoesOnAfterAMalformedRow) {
  EXPECT_THAT(csv("text,label\nb,c,y\nb\n\"Jaws\" is,p\n\"a \\\"b\\\"\",p\nok,x\n"),
              ElementsAre(HasSubstr("2! the header has 2 columns, but this row has 3"),
                          "3! the header has 2 columns, but this row has 1",
                          HasSubstr("4! a quoted cell is not closed"),
                          HasSubstr("5! a quoted cell is not closed"), "6:ok|x"));
}

TEST(Csv, AnEmptyLastCellDoesNotHideAnUnquotedComma) {
  EXPECT_THAT(csv("text,label,note\na,x,\nb,c,y,\n"),
              ElementsAre("2:a|x", HasSubstr("3! the header has 3 columns, but this row has 4")));
  EXPECT_THAT(csv("text,label\na,x,\nb,y,\n"), ElementsAre("2:a|x", "3:b|y"));
}

TEST(Csv, ExtraCellsAreJoinedToTheLastTextColumnOrIgnored) {
  const Reading joining{.settings = "extra_cells: JOIN feature { name: 'text' text {} }"};
  EXPECT_THAT(joining("label,text,,\nx,a,,\ny,b, 1,000\nz,c,,d\n"),
              ElementsAre("2:a|x", "3:b, 1,000|y", "4:c,,d|z"));
  EXPECT_THAT(joining("id,text,label\n1,a, b,x\n"), ElementsAre("2:a, b|x"));
  EXPECT_THAT(Reading{.settings = "extra_cells: IGNORE"}("text,label\na,x,z\n"),
              ElementsAre("2:a|x"));
  EXPECT_THAT(Reading{.settings = "extra_cells: JOIN"}.error("text,label\n"),
              HasSubstr("no text feature reads a column"));
}

TEST(Csv, ARowThatSpellsAColumnsNameIsNoHeader) {
  const Reading text_only{.columns = {"text"}};
  EXPECT_THAT(text_only.error("review,label\ngood,p\ntext,n\nbad,n\n"),
              HasSubstr("a.csv:1: the header has no column \"text\""));
  EXPECT_THAT(text_only("Reviews\nid,text\n1,good\n"), ElementsAre("3:good"));
  EXPECT_THAT(text_only("Reviews\n\ntext\ngood\n"), ElementsAre("4:good"));
}

TEST(Csv, NamesMatchWhateverTheirCaseAndSpacing) {
  EXPECT_THAT((Reading{.columns = {"größe in cm", "a", "A", "a"}}("A,a,\"GRÖSSE \nin cm\"\n1,2,3")),
              ElementsAre("3:3|2|1|2"));
}

TEST(Csv, TrainingSkipsEmptyRowsAndRepeatedHeadersAndPredictionOnlyBlankLines) {
  const std::string file = "text,label\n,\n\n \ntext,label\na,x\n";
  EXPECT_THAT(csv(file), ElementsAre("6:a|x"));
  EXPECT_THAT(Reading{.purpose = kPrediction}(file), ElementsAre("2:|", "5:text|label", "6:a|x"));
  EXPECT_THAT((Reading{.columns = {"text"}, .purpose = kPrediction}("text\n\"\"\n\n \na\n")),
              ElementsAre("2:", "4:", "5:a"));
}

TEST(Csv, ColumnsNameATableWithoutAHeader) {
  const Reading named{.name = "a.txt", .settings = "columns: ['text', 'id', 'label']"};
  EXPECT_THAT(named("1 2;3;x\n4;y\n"),
              ElementsAre("1:1 2|x", "2! data.columns has 3 columns, but this row has 2"));
  EXPECT_THAT(named("text,id,label\na,1,x\n"), ElementsAre("2:a|x"));
  EXPECT_THAT(named("a,b;1,5;x\nc;2;y\n"), ElementsAre("1:a,b|x", "2:c|y"));
  EXPECT_THAT(
      named.error("a,b;1,5;x\n"),
      HasSubstr("a.txt:1: both ',' and ';' split the rows into 3 cells; set data.delimiter"));
  EXPECT_THAT(Reading{.settings = "columns: ['txt', 'label']"}.error("a,x\n"),
              HasSubstr("data.columns has no column \"text\"; did you mean \"txt\"?"));
}

TEST(Csv, TheDelimiterMayBeSet) {
  EXPECT_THAT(Reading{.settings = "delimiter: '^'"}("text^label\na,b^x\n"), ElementsAre("2:a,b|x"));
  EXPECT_THAT(csv("sep=^\ntext^label\na,b^x\n"), ElementsAre("3:a,b|x"));
  EXPECT_THAT(Reading{.settings = "delimiter: '::'"}.error("text::label\n"),
              HasSubstr("data.delimiter must be one ASCII character"));
}

TEST(Csv, AHeaderThatNamesEveryColumnOverrulesTheGivenNames) {
  const Reading read{.settings = "columns: ['label', 'text'] delimiter: ';'"};
  EXPECT_THAT(read("a;b\n"), ElementsAre("1:b|a"));
  EXPECT_THAT(read("text,label\nb,a\n"), ElementsAre("2:b|a"));
  const Reading numbered{.settings = "columns: ['0', '1']", .columns = {"0", "1"}};
  EXPECT_THAT(numbered("1,0\n"), ElementsAre("1:1|0"));
}

}  // namespace lockstep::data
