// What a reader offers to those who do not know the file yet.

#include "tests/trainer/data/formats/reading.h"

namespace lockstep::data {
namespace {

TEST(OtherKeys, ComeInOrderAndShowWhatIsNested) {
  const TemporaryDirectory scratch;
  const config::Data settings;
  const std::string path = write_file(scratch / "a.jsonl", R"({"z": [1], "text": "", "o": {"in": 1}}
{"a": [[1]], "z": 2})");
  RowReader reader(settings, path, {"text"}, kPrediction);
  for (Row row; reader.next(row);) EXPECT_EQ(row.problem, "");
  using testing::FieldsAre;
  using enum Key::Shape;
  EXPECT_THAT(reader.other_keys(),
              ElementsAre(FieldsAre("z", kValues), FieldsAre("o", kObject),
                          FieldsAre("o.in", kValues), FieldsAre("a", kNestedList)));
}

TEST(NestedKeys, AreColumnsByTheirPaths) {
  const TemporaryDirectory scratch;
  const config::Data settings;
  const std::string path =
      write_file(scratch / "a.jsonl",
                 R"({"m": {"l": [{"b": 0}], "x": {"y": [1, null]}, "b": "one", "e": {}}, "b": "two"}
{"m": null, "m.b": "flat", "x": {"y": 3}}
{"m": [{"b": "in a list"}], "b": null})");
  RowReader reader(settings, path, {"m.b", "m.x.y", "b"}, kPrediction);
  for (const std::vector<Cell>& cells : std::vector<std::vector<Cell>>{
           {{"one"}, {"1", ""}, {"two"}}, {{"flat"}, {}, {}}, {{}, {}, {}}}) {
    Row row;
    ASSERT_TRUE(reader.next(row));
    EXPECT_EQ(row.problem, "");
    EXPECT_EQ(row.cells, cells);
  }
}

TEST(SkipTo, GoesOnWithAWholeRowNearTheTarget) {
  constexpr int kRows = 100'000;
  std::string table = "text,label\r\n";
  for (int i = 0; i < kRows; ++i) table += fmt::format("{0:06},é{0:06}\r\n", i);
  for (const std::string& content : {table, gzipped(table), encoded(table, "UTF-16")}) {
    const config::Data settings = parse_settings(content[0] == '\xFF' ? "encoding: 'UTF-16'" : "");
    const TemporaryDirectory scratch;
    write_file(scratch / "0.csv", "\uFEFFtext,label\nfirst,x\n");
    write_file(scratch / "1.csv", content);
    RowReader reader(settings, scratch / "*", {"text", "label"}, kPrediction);
    ASSERT_TRUE(reader.skip_to({1, content.size() / 2 + 1}));
    EXPECT_FALSE(reader.skip_to({1, 5}));
    Row row;
    ASSERT_TRUE(reader.next(row));
    EXPECT_NEAR(std::stod(row.cells[0][0]), kRows / 2.0, kRows / 10.0);
    EXPECT_EQ(row.cells[1][0], "é" + row.cells[0][0]);
    EXPECT_STREQ(error_at("1.csv", row.line, "why").what(), "1.csv: why");
  }
}

TEST(SkipTo, FindsTheStartOfAnObjectInAnArray) {
  constexpr int kRows = 50'000;
  std::string array = "[";
  for (int i = 0; i < kRows; ++i) {
    array += fmt::format(R"({}{{"in": [{{"id": "}},{{"}}, {{"id": 0}}], "id": {}}})",
                         i > 0 ? "," : "", i);
  }
  const TemporaryDirectory scratch;
  const config::Data settings;
  RowReader reader(settings, write_file(scratch / "a", array + "]"), {"id"}, kPrediction);
  ASSERT_TRUE(reader.skip_to({0, array.size() / 2}));
  Row row;
  ASSERT_TRUE(reader.next(row));
  EXPECT_NEAR(std::stod(row.cells[0].at(0)), kRows / 2.0, kRows / 10.0);
}

}  // namespace
}  // namespace lockstep::data
