#include "tests/trainer/data/formats/reading.h"

namespace lockstep::data {
namespace {

const Reading jsonl{.name = "a.jsonl"};

Reading with_format(const std::string& settings) {
  return {.name = "a.txt", .settings = "format: " + settings};
}

}  // namespace

TEST(Jsonl, ValuesKeepTheirDigitsAndArraysAreLists) {
  EXPECT_THAT(
      jsonl(R"({"text": [18446744073709551615, 18446744073709551617, -3, 1.10], "label": true}
{"other": {"text": [[1]]}, "label": "\u00e9"}
{"text": null, "label": ["a", null]})"),
      ElementsAre("1:18446744073709551615+18446744073709551617+-3+1.10|true", "2:~|é", "3:~|a+"));
}

TEST(Jsonl, TheExactKeyOutranksOneOfAnotherCase) {
  EXPECT_THAT(jsonl(R"({"Text": "a", " LABEL": "x"}
{"Text": "a", "text": "b", "TEXT": "c", "label": "x"})"),
              ElementsAre("1:a|x", "2:b|x"));
}

TEST(Jsonl, AMalformedLineIsOneMalformedRow) {
  EXPECT_THAT(
      jsonl(R"({"text": Nope}
[{"text": "a"}]
{"text": {"a": 1}}
{"text": [["a"]]}
{"text": "a", "text": "b"}
{"text": "a", "lable": "x"}
{"text": "a", "label": "x"} {}
{"deep": )" +
            std::string(100'000, '[') + "\n{\"text\": \"a\", \"label\": \"x\"}"),
      ElementsAre("1! the row is not one JSON object: invalid literal at byte 10, \"Nope}\"",
                  HasSubstr("2! the row is not a JSON object"),
                  "3! \"text\" must be a value or a flat array of values",
                  "4! \"text\" must be a value or a flat array of values",
                  "5! the key \"text\" is repeated",
                  "6! the row has no \"label\" (did you mean \"lable\"?)",
                  HasSubstr("7! the row is not one JSON object"),
                  "8! the row nests deeper than 128", "9:a|x"));
}

TEST(Jsonl, OnlyPredictionKeepsEmptyRows) {
  const std::string file = "{}\n\n{\"text\": \"\", \"label\": null}\n";
  EXPECT_THAT(jsonl(file), IsEmpty());
  EXPECT_THAT((Reading{.name = "a.jsonl", .purpose = kPrediction}(file)),
              ElementsAre("1:~|~", "3:|~"));
}

TEST(Jsonl, PythonsNanIsAGapAndItsInfinityAValue) {
  EXPECT_THAT(jsonl(R"({"text": NaN, "label": "NaN \" Infinity"}
{"text": [1,NaN,-Infinity], "label": Infinity})"),
              ElementsAre("1:~|NaN \" Infinity", "2:1++-Infinity|Infinity"));
}

TEST(Jsonl, AnArrayThatIsBrokenIsRefusedWithItsLine) {
  const std::string start = "[\n{\"text\": \"a\", \"label\": 1},\n";
  EXPECT_THAT(jsonl(start + "{\"text\" 1},\n{\"label\": 2}]"),
              ElementsAre("2:a|1", HasSubstr("3! the row is not one JSON object"), "4:~|2"));
  EXPECT_THAT(jsonl.error(start), HasSubstr("a.jsonl:3: the file ends before its array is closed"));
  EXPECT_THAT(jsonl.error(start + "{\"text\": 1,\n{}]"),
              HasSubstr(":3: the JSON object is not closed"));
  EXPECT_THAT(jsonl.error(start + "{\"text\": \"a},\n{}]"),
              HasSubstr(":3: a string is not closed"));
  EXPECT_THAT(jsonl.error(start + "[1]]"), HasSubstr(":3: each item of the array must be"));
  EXPECT_THAT(jsonl("[ ]"), IsEmpty());
}

TEST(Jsonl, CommentsAndFencesBetweenRowsAreNoRows) {
  const std::string row = R"({"text": "// a", "label": 1})";
  EXPECT_THAT(jsonl("// made by us\n" + row + "\n// end"), ElementsAre("2:// a|1"));
  EXPECT_THAT(jsonl("```json\n[\n" + row + " // one\n]\n```"), ElementsAre("3:// a|1"));
}

TEST(Jsonl, AnArrayOnOneLineMayBeLongerThanAnyLine) {
  const std::string row =
      fmt::format(R"({{"label": 1, "text": "a", "pad": "{}"}})", std::string(1 << 20, 'p'));
  std::string file = gzipped("[" + row);
  const std::string more = gzipped("," + row);
  for (int i = 0; i < 65; ++i) file += more;
  EXPECT_EQ(Reading{.name = "rows"}(file + gzipped("]")), std::vector<std::string>(66, "1:a|1"));
}

TEST(Jsonl, AKeyThatNoRowHasIsAnError) {
  EXPECT_THAT((Reading{.name = "a.jsonl", .columns = {"text"}}.error(R"({"txt": "a"})")),
              HasSubstr(R"(a.jsonl has "text" (did you mean "txt"?); the input has "txt")"));
  const Reading several{.name = "a.jsonl", .columns = {"40", "slot1", "text", "label"}};
  EXPECT_THAT(several.error(R"({"txt": "a", "label": "x", "41": 1, "slot2": 1})"),
              HasSubstr(R"(has "text" (did you mean "txt"?), "40", "slot1";)"));
}

TEST(Jsonl, PredictionGivesNoRowOfAFileThatLacksAKey) {
  const TemporaryDirectory scratch;
  const config::Data settings;
  const std::string path = write_file(scratch / "a", "{\"a\": 1}\n{\"a\": 2}\n");
  EXPECT_THAT(error_of([&] { const RowReader reader(settings, path, {"a", "b"}, kPrediction); }),
              HasSubstr("has \"b\""));
  const Reading read{.name = "a", .columns = {"a", "m.b"}, .purpose = kPrediction};
  EXPECT_THAT(read("{\"a\": 1}\n{\"m\": {\"b\": 2}}"), ElementsAre("1:1|~", "2:~|2"));
  EXPECT_THAT(read(R"({"a": [], "m": null})"), ElementsAre("1:~|~"));
  const std::string broken = write_file(scratch / "b", "{'a': 1}\n");
  const config::Data json = parse_settings("format: JSONL");
  RowReader reader(json, broken, {"a"}, kPrediction);
  Row row;
  ASSERT_TRUE(reader.next(row));
  EXPECT_THAT(row.problem, HasSubstr("not one JSON object"));
}

TEST(Slots, OnlyIdsMayBeAbsentFromAllRowsAndOnlyFromFewOrSparseOnes) {
  Reading read = with_format("SLOTS feature { name: 'c' ids { columns: ['user', 'item'] } }");
  read.columns = {"user", "item", "age"};
  read.purpose = kPrediction;
  std::string many;
  for (int i = 0; i < 10; ++i) many += "user:1 age:2\n";
  EXPECT_THAT(read.warnings("user:1 age:2"), ElementsAre(HasSubstr("has \"item\"")));
  EXPECT_THAT(read.warnings(many + "age:3"), ElementsAre(HasSubstr("has \"item\"")));
  EXPECT_THAT(read.warnings(many + "item:"), IsEmpty());
  EXPECT_THAT(read.error(many), HasSubstr("has \"item\""));
  EXPECT_THAT(read.error("user:1 items:2 age:2"), HasSubstr("did you mean \"items\"?"));
  EXPECT_THAT(read.error("user:1 item:2"), HasSubstr("has \"age\""));
}

TEST(Slots, ARepeatedSlotIsAList) {
  Reading slots = with_format("SLOTS");
  slots.columns.emplace_back("text");
  EXPECT_THAT(slots("text:18446744073709551615 label:1\tz:9  text:2\n label:0 \n"),
              ElementsAre("1:18446744073709551615+2|1|18446744073709551615+2", "2:~|0|~"));
  EXPECT_THAT(with_format("SLOTS value_first: true")("1:label 7:text 8:text"),
              ElementsAre("1:7+8|1"));
  EXPECT_THAT(with_format("SLOTS delimiter: ',' columns: ['id', 'label']")("9,1,text:7, text:8\n9"),
              ElementsAre("1:7+8|1", "2! data.columns has 2 columns, but this row has 1"));
}

TEST(Slots, MistakesNameTheSettingThatMendsThem) {
  EXPECT_THAT(with_format("SLOTS")("1:label\n7 label:1\nlabel:1,text:2\nlabel:1 text:2"),
              ElementsAre(HasSubstr("set data.value_first to true"), HasSubstr("data.columns"),
                          HasSubstr("data.delimiter"), "4:2|1"));
}

TEST(FastText, TheLabelIsTheWordWithThePrefix) {
  const std::string file =
      "__label__a one  two\nthree __label__b\n__label__c\u00A0x__label__\n__label__a __label__b "
      "x\nx";
  EXPECT_THAT(Reading{.name = "a.txt"}(file),
              ElementsAre("1:one  two|a", "2:three|b", "3:x__label__|c", "4:x|a+b",
                          "5! no word of the line starts with __label__"));
  EXPECT_THAT((Reading{.name = "a.txt", .columns = {"text"}, .purpose = kPrediction}(file)),
              ElementsAre("1:one  two", "2:three", "3:x__label__", "4:x", "5:x"));
}

TEST(FastText, MarksAroundTheLabelBelongToNeitherItNorTheText) {
  for (const char* line :
       {"__label__it's,a \"b\", c", "__label__it's , a \"b\", c", "__label__it's, a \"b\", c",
        "__label__it's\ta \"b\", c", "__label__it's;a \"b\", c", "a \"b\", c,__label__it's",
        "a \"b\", c, __label__it's", R"("__label__it's","a ""b"", c")",
        R"("a ""b"", c";"__label__it's")", R"("__label__it's a ""b"", c")",
        R"("a ""b"", c __label__it's")", R"("__label__it's" a "b", c)"}) {
    EXPECT_THAT(Reading()(line), ElementsAre("1:a \"b\", c|it's")) << line;
  }
  EXPECT_THAT(Reading()("'__label__a' b\n__label__a \"b\"\n__label__a,__label__b c"),
              ElementsAre("1:b|a", "2:\"b\"|a", "3:c|a+b"));
  EXPECT_THAT(with_format("FASTTEXT exact_labels: true")("__label__a,b c\n__label__1 , d"),
              ElementsAre("1:c|a,b", "2:, d|1"));
}

TEST(Libsvm, AnIndexIsAColumnThatIsZeroWhereItIsAbsent) {
  Reading read{.name = "a.csv", .columns = {"label", "pairs", "3", "10", "qid"}};
  EXPECT_THAT(read("# by us\n+1 qid:4 3:0.5 10:-2e3 # 11:1\n\n-1\n2.5\t010:1  12:1"),
              ElementsAre("2:+1|3:0.5+10:-2e3|0.5|-2e3|4", "4:-1|~|0|0|", "5:2.5|010:1+12:1|0|1|"));
  read = with_format("LIBSVM");
  EXPECT_THAT(read.error("1 2:3"), HasSubstr("a LIBSVM file has no column \"text\""));
  read.columns = {"label", "3"};
  EXPECT_THAT(read("3:1\n1 3:x\n1 a:1\n1 3:1 3:2\n1 5:1 3:2"),
              ElementsAre("1! the line starts with no label", HasSubstr("2! \"3:x\" is not a pair"),
                          HasSubstr("3! \"a:1\" is not a pair"),
                          HasSubstr("4! the index 3 is repeated"), "5:1|2"));
  read.purpose = kPrediction;
  EXPECT_THAT(read("3:1\n\n4:1\n"), ElementsAre("1:|1", "2:|0", "3:|0"));
  EXPECT_THAT(read("1 3:1\n\n0\n"), ElementsAre("1:1|1", "3:0|0"));
}

TEST(Lines, TheFirstWordIsTheLabel) {
  EXPECT_THAT(with_format("LINES")("a:b one two\n\n c\u3000three\nd"),
              ElementsAre("1:one two|a:b", "3:three|c", "4:|d"));
  EXPECT_THAT(with_format(R"(LINES label_pattern: '(\\w+):')")("LOC:city Where?\nWho?"),
              ElementsAre("1:Where?|LOC", "2! data.label_pattern finds no label in \"Who?\""));
  EXPECT_THAT(with_format("LINES label_pattern: '[a-z]+'")("1abc2 x"), ElementsAre("1:x|abc"));
  EXPECT_THAT(with_format("LINES label_pattern: '('").error("a b"),
              HasSubstr("data.label_pattern: \"(\" is not a regular expression"));
}

TEST(Lines, APatternThatWouldBacktrackTakesAVeryLongWord) {
  EXPECT_THAT(with_format("LINES label_pattern: '(?:a|aa)*(b)'")(std::string(1 << 20, 'a') + "b x"),
              ElementsAre("1:x|b"));
}

TEST(Lines, PredictionTakesTheWholeLineUnlessItAsksForTheLabel) {
  Reading lines = with_format("LINES");
  lines.purpose = kPrediction;
  EXPECT_THAT(lines("one two"), ElementsAre("1:two|one"));
  lines.columns = {"text"};
  EXPECT_THAT(lines("one two"), ElementsAre("1:one two"));
}

TEST(Lines, TheFilesNameMayBeTheLabel) {
  const std::string settings = "format: LINES label_from: FILE_NAME";
  EXPECT_THAT((Reading{"spam.txt.gz", settings}(gzipped("a b"))), ElementsAre("1:a b|spam"));
  EXPECT_THAT((Reading{"reviews.neg", settings + " label_pattern: 'pos|neg'"}("a b")),
              ElementsAre("1:a b|neg"));
  EXPECT_THAT((Reading{"reviews", settings + " label_pattern: 'pos|neg'"}.error("a b")),
              HasSubstr("finds no label in the name"));
}

TEST(Text, EachLineThatIsNotBlankIsARow) {
  Reading text = with_format("TEXT");
  EXPECT_THAT(text.error("a"), HasSubstr("a TEXT file has no column \"label\""));
  text.columns = {"text"};
  EXPECT_THAT(text(" a \"b \n \nc"), ElementsAre("1:a \"b", "3:c"));
}

TEST(Text, ForPredictionABlankLineIsARow) {
  for (const char* format : {"TEXT", "LINES", "FASTTEXT"}) {
    Reading read = with_format(format);
    read.columns = {"text"};
    read.purpose = kPrediction;
    EXPECT_THAT(read("\na\n \nb\n"), ElementsAre("1:", "2:a", "3:", "4:b")) << format;
  }
}

}  // namespace lockstep::data
