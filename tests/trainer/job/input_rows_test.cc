#include "trainer/infer/input_rows.h"

#include "base/local_files.h"
#include "base/text.h"
#include "tests/support/checks.h"

namespace lockstep::job {

class InputRowsTest : public testing::Test {
 protected:
  using Texts = std::vector<std::string>;

  /// Stands for a model of the labels good and bad, which was trained on the file `name`.
  void train(const std::string& name, std::string_view content, const std::string& settings,
             const std::string& feature = "name: 'text' text { buckets: 8 }") {
    const std::string job = fmt::format(
        "data {{ train: '{}' {} feature {{ {} }} }} model {{ layer {{ sequence_pool {{}} }} layer "
        "{{ linear {{}} }} }} "
        "optimizer {{ sgd {{}} learning_rate: 1 }}",
        write_file(scratch_ / name, content), settings, feature);
    model_ = {};
    *model_.mutable_config() = config::parse_job(job, "job").job;
    for (const char* label : {"bad", "good"}) model_.mutable_data()->add_label(label);
    model_.mutable_data()->add_vocabulary();
  }

  /// What the feature gets for each row: its text, or the number that it is read as.
  Texts cells_of(const std::string& name, const Texts& overrides = {}) const {
    InputRows rows(model_, {scratch_ / name, overrides}, data::Labels::kIgnored);
    Texts cells;
    while (const data::Row* row = rows.read()) cells.push_back(join(row->cells.at(0)));
    if (model_.config().data().feature(0).has_text()) return cells;
    cells.clear();
    for (const float number : rows.held().batch(Device::kCpu).features[0].to_vector<float>())
      cells.push_back(fmt::format("{}", number));
    return cells;
  }

  Texts read(const std::string& name, std::string_view content, const Texts& overrides = {}) const {
    write_file(scratch_ / name, content);
    return cells_of(name, overrides);
  }

  std::string refusal(const std::string& name, std::string_view content) const {
    return error_of([&] { read(name, content); });
  }

  TemporaryDirectory scratch_;
  checkpoint::Manifest model_;
};

TEST_F(InputRowsTest, OnlyTheModelsOwnFilesHaveItsEncoding) {
  const std::string cyrillic = "text\n\xE4\xE0\n";
  train("part1.csv", cyrillic, "format: CSV encoding: 'Windows-1251'");
  model_.mutable_config()->mutable_data()->set_valid(scratch_ / "held*.csv");
  EXPECT_THAT(cells_of("./part*.csv"), ElementsAre("да"));
  EXPECT_THAT(read("held2.csv", cyrillic), ElementsAre("да"));
  EXPECT_THAT(read("new.csv", "text\nда\n"), ElementsAre("да"));
  EXPECT_THAT(refusal("new.csv", cyrillic), HasSubstr("needs --encoding Windows-1251"));
  EXPECT_THAT(cells_of("new.csv", {"data.encoding=Windows-1252"}), ElementsAre("äà"));
}

TEST_F(InputRowsTest, ContentGoesBeforeTheNameAndTheNameBeforeTheTrainingFile) {
  train("train.csv", "text,label\na,good\n", "format: CSV");
  EXPECT_THAT(read("new.csv", "__label__bad x, y\n"), ElementsAre("x, y"));
  EXPECT_THAT(read("new.csv", "{\"text\": \"x\"}\n"), ElementsAre("x"));
  EXPECT_THAT(read("new.txt", "[{\"text\": \"x\"}, {\"text\": \"y\"}]"), ElementsAre("x", "y"));
  EXPECT_THAT(read("new.txt", "id;text\n1;x\n"), ElementsAre("x"));

  train("train.jsonl", "{\"text\": \"a\"}\n", "format: JSONL");
  EXPECT_THAT(read("new.dat", "id,text\n1,x\n"), ElementsAre("x"));
}

TEST_F(InputRowsTest, AModelOfLinesTakesNoTableForLines) {
  for (const std::string format : {"LINES", "TEXT", "FASTTEXT"}) {
    SCOPED_TRACE(format);
    const std::string settings = "format: " + format + (format == "TEXT" ? " next_token {}" : "");
    const std::string feature = "name: 'text' text {}";
    train("train.txt", "a\n", settings, feature);
    EXPECT_THAT(read("new.tsv", "id\t\"Text\"\n7\tx\n"), ElementsAre("x"));
    EXPECT_THAT(refusal("new.csv", "id,review\n7,x\n"), HasSubstr("needs data.format=" + format));
    EXPECT_THAT(refusal("new.txt", "id,text\n7,x\n"),
                HasSubstr("new.txt:1: \"id,text\" looks like a header"));
    EXPECT_THAT(cells_of("new.txt", {"data.format=" + format}), ElementsAre("id,text", "7,x"));

    train("train.csv", "a\n", settings, feature);
    EXPECT_THAT(read("new.csv", "x, y\nz\n"), ElementsAre("x, y", "z"));
    EXPECT_THAT(read("new.csv", "text\nz\n"), ElementsAre("z"));
  }
}

TEST_F(InputRowsTest, AFirstWordIsALabelOnlyBeyondDoubt) {
  const std::string two = "good soup\nBad tea\n";
  train("train.txt", two, "format: LINES");
  EXPECT_THAT(cells_of("train.txt"), ElementsAre("soup", "tea"));
  EXPECT_THAT(read("new.txt", "good soup\nthin tea\n"), ElementsAre("good soup", "thin tea"));
  EXPECT_THAT(refusal("new.txt", two), HasSubstr("2 of the first 2 lines start with one of"));
  EXPECT_THAT(cells_of("new.txt", {"data.label_from=FIRST_WORD"}), ElementsAre("soup", "tea"));
  EXPECT_THAT(cells_of("new.txt", {"data.format=TEXT"}), ElementsAre("good soup", "Bad tea"));

  std::string many;
  for (int i = 0; i < 12; ++i) many += "bad tea\n";
  EXPECT_EQ(read("new.txt", many), Texts(12, "tea"));
  EXPECT_THAT(refusal("new.txt", many + "thin tea\n"), HasSubstr("12 of the first 13 lines"));

  train("train.txt", "good:1 soup\n", "format: LINES label_pattern: '^(.*):'");
  EXPECT_THAT(read("new.txt", "bad:2 tea\n"), ElementsAre("tea"));
  EXPECT_THAT(read("new.txt", "note: bad tea\n"), ElementsAre("note: bad tea"));
}

TEST_F(InputRowsTest, AnotherLayoutMayHaveAnotherDecimalMark) {
  const std::string feature = "name: 'x' numbers {}";
  train("train.csv", "x;label\n1,5;good\n", "format: CSV decimal_comma: true", feature);
  EXPECT_THAT(read("new.csv", "id;x\n1;1.234\n2;0,5\n"), ElementsAre("1234", "0.5"));
  EXPECT_THAT(read("new.jsonl", "{\"x\": 1.234}\n"), ElementsAre("1.234"));
  EXPECT_THAT(read("new.tsv", "id\tx\n1\t2,5\n"), ElementsAre("2.5"));
  EXPECT_THAT(refusal("new.csv", "id,x\n1,1.234\n"),
              HasSubstr("new.csv:2: \"1.234\" is 1234 if commas are decimal"));
  EXPECT_THAT(cells_of("new.csv", {"data.decimal_comma=false"}), ElementsAre("1.234"));

  train("train.jsonl", "{\"x\": \"1,5\"}\n", "format: JSONL decimal_comma: true", feature);
  EXPECT_THAT(read("new.jsonl", "{\"x\": 1.234}\n"), ElementsAre("1.234"));

  train("train.csv", "x,label\n1.5,good\n", "format: CSV decimal_comma: false", feature);
  EXPECT_THAT(read("new.csv", "id,x\n1,\"1,234\"\n"), ElementsAre("1234"));
  EXPECT_THAT(refusal("new.csv", "id;x\n1;1,234\n"), HasSubstr("data.decimal_comma"));
}

TEST_F(InputRowsTest, AnInputMayOrderItsDatesOtherwise) {
  train("train.csv", "x,label\n", "format: CSV date_order: DAY_FIRST",
        "name: 'x' numbers { dates: true }");
  EXPECT_EQ(read("new.csv", "x\n03/04/2021\n"), read("iso.csv", "x\n2021-04-03\n"));
  EXPECT_EQ(cells_of("new.csv", {"data.date_order=MONTH_FIRST"}),
            read("iso.csv", "x\n2021-03-04\n"));
}

}  // namespace lockstep::job
