#include "tests/trainer/data/formats/support/files.h"
#include "tests/trainer/init/guessing.h"

namespace lockstep::init {
namespace {

using config::Data;

std::string reviews(std::string_view top, char delimiter) {
  return lines_of(std::string(top), 40,
                  [&](int i) { return sentence(i) + delimiter + yes_or_no(i); });
}

TEST(Layout, FindsTheDelimiterAndWhetherThereIsAHeader) {
  for (const char delimiter : {',', '\t', ';', '|', '^', '\x01'}) {
    const Guess named = guess("a.txt", reviews(fmt::format("v1{}v2\n", delimiter), delimiter));
    EXPECT_THAT(named.features(), ElementsAre("text: v1")) << delimiter;
    EXPECT_EQ(named.data().label(), "v2");
    const Guess bare = guess("a.txt", reviews("", delimiter));
    EXPECT_THAT(bare.data().columns(), ElementsAre("c1", "c2")) << delimiter;
    EXPECT_EQ(bare.summary.examples(), named.summary.examples());
  }
}

TEST(Layout, PassesOverATitle) {
  for (const char* title : {"Reviews\n\n", "Reviews;\n;\n", "sep=;\n", "Made on Monday, by us\n"}) {
    EXPECT_THAT(guess("a.csv", reviews(title + std::string("v1;v2\n"), ';')).features(),
                ElementsAre("text: v1"))
        << title;
  }
}

TEST(Layout, DecimalCommasAreNoDelimiters) {
  const Guess found = guess(
      "a.csv", lines_of("", 40, [](int i) { return fmt::format("{},5;{},25", i % 9, i * i); }));
  EXPECT_EQ(found.data().delimiter(), ";");
  EXPECT_TRUE(found.data().decimal_comma());
  EXPECT_EQ(found.task(), Task::kRegression);
}

TEST(Layout, ColumnsWithoutANameOfTheirOwnAreLeftOut) {
  const Guess found = guess("a.csv", lines_of(",x,x,text,label\n", 40, [](int i) {
                              return fmt::format("{},1,2,{},{}", i, sentence(i), yes_or_no(i));
                            }));
  EXPECT_THAT(found.features(), ElementsAre("text: text"));
  EXPECT_THAT(found.notes, AllOf(HasSubstr("column 1: it has no name"),
                                 HasSubstr("column 3: another is named \"x\"")));
}

TEST(Layout, ReadsGlobsGzipAndOtherEncodings) {
  const TemporaryDirectory scratch;
  write_file(scratch / "part-0", "");
  write_file(scratch / "part-1", data::gzipped(reviews("text,label\n", ',')));
  write_file(scratch / "part-2",
             data::encoded(reviews("text,label\nun café,maybe\n", ','), "CP1252"));
  EXPECT_THAT(error_of([&] { guess_at(scratch / "part-*"); }), HasSubstr("--encoding"));
  Request request;
  request.data.set_encoding("Windows-1252");
  const Guess found = guess_at(scratch / "part-*", request);
  EXPECT_THAT(found.summary.label(), ElementsAre("maybe", "no", "yes"));
  EXPECT_EQ(found.data().encoding(), "Windows-1252");
}

TEST(Layout, JsonlHasStringsNumbersAndArrays) {
  const Guess found = guess(
      "a.json", lines_of("", 40, [](int i) {
        return fmt::format(
            R"({{"note": "{}", "age": {}, "tags": ["t{}", "u"], "seen": [{}], "place": [0.5, {}], "meta": [{{}}], "label": {}}})",
            sentence(i), i % 11, i % 3, i % 3 == 0 ? "7" : "8, 9", i, i % 2 == 0);
      }));
  EXPECT_THAT(found.features(),
              ElementsAre("text: note", "categories: tags, seen", "numbers: age", "place: place"));
  EXPECT_THAT(found.notes, HasSubstr("Left out \"meta\": arrays of objects"));
  EXPECT_EQ(found.task(), Task::kBinary);
}

TEST(Layout, SlotsComeInEitherOrderAndAfterValues) {
  const Guess plain =
      guess("a", lines_of("", 40, [](int i) {
              return fmt::format("click:{} d:0.5 d:{} 1:{} 2:{}", i % 2, i, i % 5, i % 7);
            }));
  EXPECT_THAT(plain.features(), ElementsAre("categories: 1, 2", "d: d"));
  const Guess reversed = guess("a", lines_of("", 40, [](int i) {
                                 return fmt::format("{}:1 {}:3 {}:3", i % 2, 900 + i, i % 7);
                               }));
  EXPECT_TRUE(reversed.data().value_first());
  EXPECT_EQ(reversed.data().label(), "1");
  const Guess led = guess("a", lines_of("", 40, [](int i) {
                            return fmt::format("{},{},a:{},b:{}", i, i % 2, i % 5, i % 7);
                          }));
  EXPECT_EQ(led.data().label(), "c2");
  EXPECT_THAT(led.features(), ElementsAre("categories: a, b"));
}

TEST(Layout, LinesHaveLabelsOrMakeALanguageModel) {
  const auto format_of = [](const std::function<std::string(int)>& row) {
    return guess("a.txt", lines_of("", 60, row)).data().format();
  };
  const auto words = [](int i) { return sentence(i) + (i % 3 == 0 ? ", the end" : ""); };
  EXPECT_EQ(format_of([&](int i) { return "__label__" + yes_or_no(i) + " " + words(i); }),
            Data::FASTTEXT);
  EXPECT_EQ(format_of([&](int i) { return yes_or_no(i) + " " + words(i); }), Data::LINES);
  EXPECT_EQ(format_of([&](int i) { return (i % 2 == 0 ? "the " : "item ") + words(i); }),
            Data::TEXT);

  const TemporaryDirectory scratch;
  for (const char* name : {"neg.txt", "pos.txt"})
    write_file(scratch / name, lines_of("", 30, words));
  EXPECT_EQ(guess_at(scratch / "*.txt").task(), Task::kNextToken);
  EXPECT_THAT(guess_at(scratch / "*.txt", {.task = Task::kClasses}).summary.label(),
              ElementsAre("neg", "pos"));
}

TEST(Layout, WhatCannotBeTrainedOnIsRefusedWithTheCause) {
  EXPECT_THAT(refusal("a.csv", "\n\n"), HasSubstr("a.csv is empty"));
  EXPECT_THAT(refusal("a.csv", "text,label\n"), HasSubstr("has no row of data"));
  EXPECT_THAT(refusal("a.csv", "text\none two\nthree\n"), HasSubstr("--task language_model"));
  EXPECT_THAT(refusal("a.json", R"({"rows": [{"a": 1}]})"), HasSubstr("out of \"rows\""));
  EXPECT_THAT(refusal("a.csv", "PK\x03\x04"), HasSubstr("zip archive"));
  EXPECT_THAT(error_of([] { guess_at("-"); }), HasSubstr("not a pipe"));
}

}  // namespace
}  // namespace lockstep::init
