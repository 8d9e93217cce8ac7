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

TEST(Csv, ExtraCellsAreJoinedToTheTextOrIgnored) {
  const Reading joining{.settings = "extra_cells: JOIN feature { name: 'text' text {} }"};
  EXPECT_THAT(joining("label,text,,\nx,a,,\ny,b, 1,000\nz,c,,d\n"),
              ElementsAre("2:a|x", "3:b, 1,000|y", "4:c,,d|z"));
  EXPECT_THAT(joining("id,text,label\n1,a, b,x\n"), ElementsAre("2:a, b|x"));
  EXPECT_THAT(Reading{.settings = "extra_cells: IGNORE"}("text,label\na,x,z\n"),
              ElementsAre("2:a|x"));
  EXPECT_THAT(Reading{.settings = "extra_cells: JOIN"}.error("text,label\n"),
              HasSubstr("no text feature reads a column"));
}

TEST(Csv, NoCellIsJoinedThatMayBelongToAnotherColumn) {
  const auto read = [](const std::string& texts, const std::string& file) {
    const std::vector<std::string> columns = split_list(file.substr(0, file.find('\n')));
    return Reading{.settings = fmt::format(
                       "extra_cells: JOIN feature {{ name: 'a' text {{ columns: {} }} }} "
                       "feature {{ name: 'city' ids {{}} }} feature {{ name: 'sum' numbers {{}} }}",
                       texts),
                   .columns = columns}(file);
  };
  const auto unclear = HasSubstr("the extra cells may not be the text's");
  EXPECT_THAT(
      read("'text'", "text,sum,label\nrent,2,400,x\na, b,7,1\na,b,7,x\na, b,2,400,x\nc,3,5,x"),
      ElementsAre(unclear, "3:a, b|7|1", "4:a,b|7|x", unclear, unclear));
  EXPECT_THAT(read("'text'", "sum,text\n$2,400,rent\n2,rent,due"),
              ElementsAre(unclear, "3:2|rent,due"));
  EXPECT_THAT(read("'text'", "text,label\nflat,2,400\nfilm,Arts, Crafts"),
              ElementsAre(unclear, unclear));
  EXPECT_THAT(read("'text'", "text,city\nfine,Salem, OR\nfine,Salem,OR\nfine, dry,Salem"),
              ElementsAre(unclear, unclear, "4:fine, dry|Salem"));
  EXPECT_THAT(read("['title', 'body']", "title,body\na, b,c\na,b, c\na,b,c\na, b,c, d"),
              ElementsAre("2:a, b|c", "3:a|b, c", unclear, unclear));
}

TEST(Csv, TwoColonsAreOneDelimiter) {
  EXPECT_THAT(csv("text::label\nAlien: 3, the end::x\n\"a::\nb\"::\n"),
              ElementsAre("2:Alien: 3, the end|x", "3:a::\nb|"));
  EXPECT_THAT(Reading{.settings = "delimiter: '::' columns: ['label', 'id', 'text']"}("4::::a,b"),
              ElementsAre("1:a,b|4"));
}

TEST(Csv, ForPredictionATableWithoutAHeaderMayLackItsLabel) {
  Reading read{
      .settings = "columns: ['a', 'label', 'b']", .columns = {"a", "b"}, .purpose = kPrediction};
  EXPECT_THAT(read("1;x;2\n3;4\n"), ElementsAre("1:1|2", HasSubstr("2! data.columns has 3")));
  EXPECT_THAT(
      read("1;2\n3;4\n5;x;6\n"),
      ElementsAre("1:1|2", "2:3|4", HasSubstr("3! the first row, which has no label, has 2")));
  read.purpose = RowReader::Purpose::kTraining;
  EXPECT_THAT(read("1,2\n"), ElementsAre(HasSubstr("1! data.columns has 3")));
  const Reading texts{
      .settings = "columns: ['label', 'text']", .columns = {"text"}, .purpose = kPrediction};
  EXPECT_THAT(texts("\na\n\nb\n"), ElementsAre("1:", "2:a", "3:", "4:b"));
}

TEST(Csv, ARowsCaptionIsItsFirstFilledCellIfThatIsShort) {
  const TemporaryDirectory scratch;
  const std::string file = "id,note,text,label\n, Total ,a,x\n" + std::string(33, 'n') + ",b,c,x\n";
  const std::vector<Row> rows = csv.rows_at(write_file(scratch / "a.csv", file));
  EXPECT_EQ(rows.at(0).caption, "Total");
  EXPECT_EQ(rows.at(1).caption, "");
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
              ElementsAre("2:", "3:", "4:", "5:a"));
  EXPECT_THAT(Reading{.columns = {"text"}}("text\n\na\n"), ElementsAre("3:a"));
}

TEST(Csv, ColumnsNameATableWithoutAHeader) {
  const Reading named{.name = "a.txt", .settings = "columns: ['text', 'id', 'label']"};
  EXPECT_THAT(named("1 2;3;x\n4;y\n"),
              ElementsAre("1:1 2|x", "2! data.columns has 3 columns, but this row has 2"));
  EXPECT_THAT(named("text,id,label\na,1,x\n"), ElementsAre("2:a|x"));
  EXPECT_THAT(named("a,b;1,5;x\nc;2;y\n"), ElementsAre("1:a,b|x", "2:c|y"));
  EXPECT_THAT(
      named.error("a,b;1,5;x\n"),
      HasSubstr("a.txt:1: both \",\" and \";\" split the rows into 3 cells; set data.delimiter"));
  EXPECT_THAT(Reading{.settings = "columns: ['txt', 'label']"}.error("a,x\n"),
              HasSubstr("data.columns has no column \"text\"; did you mean \"txt\"?"));
}

TEST(Csv, TheDelimiterMayBeSet) {
  EXPECT_THAT(Reading{.settings = "delimiter: '^'"}("text^label\na,b^x\n"), ElementsAre("2:a,b|x"));
  EXPECT_THAT(csv("sep=^\ntext^label\na,b^x\n"), ElementsAre("3:a,b|x"));
  EXPECT_THAT(Reading{.settings = "delimiter: '->'"}.error("text->label\n"),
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
