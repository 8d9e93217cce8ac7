#include <fcntl.h>
#include <sys/stat.h>

#include "base/file_descriptor.h"
#include "tests/trainer/data/formats/reading.h"
#include "trainer/data/formats/format_detection.h"

namespace lockstep::data {
namespace {

const Reading plain{.name = "a.txt", .settings = "format: TEXT", .columns = {"text"}};

/// Makes stdin a pipe for as long as it lives.
class PipedStdin {
 public:
  PipedStdin() : saved_(::dup(STDIN_FILENO)) {
    int ends[2];
    // A reader that waits for more than was sent then fails, rather than hangs.
    EXPECT_EQ(::pipe2(ends, O_NONBLOCK), 0);
    ::dup2(FileDescriptor(ends[0]).get(), STDIN_FILENO);
    input_ = FileDescriptor(ends[1]);
  }
  ~PipedStdin() { ::dup2(saved_.get(), STDIN_FILENO); }

  void send(std::string_view bytes) const {
    EXPECT_EQ(::write(input_.get(), bytes.data(), bytes.size()), std::ssize(bytes));
  }

 private:
  FileDescriptor saved_;
  FileDescriptor input_;
};

}  // namespace

TEST(Encoding, TheFirstLineThatIsNotAsciiDecides) {
  EXPECT_THAT(plain("a\ncaf\xE9 \x80\n"), ElementsAre("1:a", "2:café €"));
  EXPECT_THAT(plain("a\ncafé\ncaf\xE9\nb"),
              ElementsAre("1:a", "2:café",
                          HasSubstr("3! byte 4 (0xE9) is not UTF-8, but line 2 is UTF-8"), "4:b"));
  EXPECT_THAT(plain("caf\xE9\ncafé\n"),
              ElementsAre("1:café", HasSubstr("2! the line is UTF-8, but line 1 is not")));
  EXPECT_THAT(plain("café \xE2\x80\n"), ElementsAre(HasSubstr("1! byte 7 (0xE2) is not UTF-8")));
  EXPECT_THAT(plain("\x81\n"), ElementsAre(HasSubstr("1! the line is not Windows-1252 text")));
}

TEST(Encoding, OnlyAGuessDrawsAWarning) {
  EXPECT_THAT(plain.warnings("a\ncaf\xE9\nna\xEFve"),
              ElementsAre(HasSubstr("a.txt:2 is not UTF-8, so the file is read as Windows-1252")));
  EXPECT_THAT(plain.warnings("a\ncafé"), IsEmpty());
}

TEST(Encoding, APairThatIsUtf8ByChanceStaysWindows1252) {
  EXPECT_THAT(plain(encoded("£1\nCAFÉ”\n", "CP1252")), ElementsAre("1:£1", "2:CAFÉ”"));
}

TEST(Encoding, ASettingOverrulesDetectionAndAMarkOverrulesBoth) {
  Reading set = plain;
  set.settings += " encoding: 'CP1251'";
  EXPECT_THAT(set(encoded("да\n", "CP1251")), ElementsAre("1:да"));
  EXPECT_THAT(set("\uFEFFда\n"), ElementsAre("1:да"));
  set.settings = plain.settings + " encoding: 'utf-8'";
  EXPECT_THAT(set("caf\xE9"), ElementsAre("1! byte 4 (0xE9) is not UTF-8"));
  set.settings = plain.settings + " encoding: 'klingon'";
  EXPECT_THAT(set.error("a"), HasSubstr("the encoding \"klingon\" is not one of"));
}

TEST(Encoding, DamageSpoilsOnlyItsOwnLine) {
  using namespace std::string_literals;
  const auto utf16 = [](std::string_view text) { return encoded(text, "UTF-16LE"); };
  EXPECT_THAT(plain(utf16("\uFEFFa\nb") + "\0\xDC"s + utf16("\nc\nd") + "e"),
              ElementsAre("1:a", HasSubstr("2! the line is not UTF-16LE text"), "3:c",
                          HasSubstr("4! the line is not UTF-16LE text")));
  EXPECT_THAT(plain("one\0two\nb"s), ElementsAre(HasSubstr("1! the line holds a NUL"), "2:b"));
  EXPECT_THAT(plain.error("PK\x03\x04...."), HasSubstr("save the sheet as CSV"));
}

TEST(LineEndings, AStrayCarriageReturnDoesNotSplitARow) {
  EXPECT_THAT(plain("a\r\nb\rc\r\r\nd\ne\x1A"), ElementsAre("1:a", "2:b\rc", "3:d", "4:e"));
  EXPECT_THAT(Reading()("text,label\n\"a\rb\",x\nc\rd,y\n"), ElementsAre("2:a\rb|x", "3:c\rd|y"));
}

TEST(LineEndings, AnEndingOrACharacterMayStraddleTwoReads) {
  for (const std::string encoding : {"UTF-8", "UTF-16BE"}) {
    const size_t boundary = (1 << 16) / encoded("a", encoding).size();
    for (size_t length = boundary - 8; length <= boundary; ++length) {
      const std::string first = std::string(length, 'a') + "😀";
      EXPECT_TRUE(plain(encoded(first + "\r\nb\r\n", encoding)) ==
                  std::vector<std::string>({"1:" + first, "2:b"}))
          << encoding << " " << length;
    }
  }
}

TEST(Limits, OnlyTextMayHaveALineOfMoreThan64MiB) {
  const std::string mebibyte = gzipped(std::string(1 << 20, 'a'));
  std::string file = gzipped("a\n");
  for (int i = 0; i < 65; ++i) file += mebibyte;
  EXPECT_THAT((Reading{"a.txt", "format: LINES"}.error(file)),
              HasSubstr("a.txt:2: the line is longer than 64 MiB"));
  const TemporaryDirectory scratch;
  EXPECT_EQ(plain.rows_at(write_file(scratch / "a", file)).at(1).cells[0][0].size(), 65 << 20);
}

TEST(Gzip, MembersFollowEachOtherAndDamageIsRefused) {
  const std::string file = gzipped("a\nb") + gzipped("") + gzipped("c\n");
  EXPECT_THAT(plain(file), ElementsAre("1:a", "2:bc"));
  EXPECT_THAT(plain.error(file.substr(0, file.size() - 3)),
              HasSubstr("a.txt:3: the gzip data is damaged or cut short"));
  EXPECT_THAT(plain.error(file + "more"), HasSubstr("the gzip data is damaged"));
}

TEST(Pipe, EachRowComesAsSoonAsItIsSent) {
  const config::Data settings = parse_settings("format: CSV");
  const std::vector<std::function<std::string(std::string)>> forms = {
      [](const std::string& line) { return line + "\n"; },
      [](const std::string& line) { return line + "\r"; },
      [](const std::string& line) { return gzipped(line + "\r\n"); },
      [](const std::string& line) { return encoded(line + "\r\n", "UTF-16LE"); }};
  for (const auto& form : forms) {
    const PipedStdin pipe;
    pipe.send(form("id;text"));
    RowReader reader(settings, "-", {"text"}, kPrediction);
    EXPECT_THAT(reader.parts(), ElementsAre("stdin"));
    for (const std::string text : {"one", "two"}) {
      pipe.send(form("1;" + text));
      Row row;
      ASSERT_TRUE(reader.next(row));
      EXPECT_THAT(row.cells[0], ElementsAre(text));
    }
  }
}

TEST(Parts, AGlobIsItsFilesInOrderAndAFileIsItself) {
  const TemporaryDirectory scratch;
  for (const char* name : {"b1", "B2", "a[1]"}) write_file(scratch / name, "");
  ASSERT_EQ(::mkdir((scratch / "folder").c_str(), 0700), 0);
  EXPECT_THAT(part_files(scratch / "*"),
              ElementsAre(scratch / "B2", scratch / "a[1]", scratch / "b1"));
  EXPECT_THAT(part_files(scratch / "a[1]"), ElementsAre(scratch / "a[1]"));
  EXPECT_THAT(error_of([&] { part_files(scratch / "c*"); }), HasSubstr("no file matches"));
  EXPECT_THAT(error_of([&] { part_files(scratch / "c"); }), HasSubstr("No such file"));
  EXPECT_THAT(error_of([&] { plain.rows_at(scratch / "folder"); }), HasSubstr("folder/*"));
}

TEST(Parts, EmptyOnesAreSkippedAndEachTableNeedsItsHeader) {
  const TemporaryDirectory scratch;
  write_file(scratch / "_SUCCESS", "");
  write_file(scratch / "part-0", "text,label\na,x\n");
  EXPECT_EQ(Reading().rows_at(scratch / "*").at(0).part, 1);
  write_file(scratch / "part-1", "b,y\n");
  EXPECT_THAT(error_of([&] { Reading().rows_at(scratch / "*"); }),
              HasSubstr("part-1:1: the header has no column"));
}

TEST(DetectFormat, GoesByTheSettingThenTheNameThenTheContent) {
  const TemporaryDirectory scratch;
  const auto detect = [&](const char* name, const char* content, const std::string& more = "") {
    return detect_format(parse_settings("feature { name: 'text' text {} }" + more),
                         write_file(scratch / name, content));
  };
  EXPECT_EQ(detect("a.csv", "", "format: SLOTS"), config::Data::SLOTS);
  EXPECT_EQ(detect("a.TSV.gz", ""), config::Data::TSV);
  EXPECT_EQ(detect("a.txt", "\n\uFEFF__label__a b"), config::Data::FASTTEXT);
  EXPECT_EQ(detect("a.json", R"({"a": 1})"), config::Data::JSONL);
  EXPECT_EQ(detect("a.txt", "label,I1,C1"), config::Data::CSV);
  EXPECT_EQ(detect("a.txt", "Title\nlabel\ttext"), config::Data::TSV);
  EXPECT_THAT(error_of([&] { detect("a.txt", "well, yes\ncall, text, or write"); }),
              HasSubstr("set data.format"));
  EXPECT_THAT(error_of([] { detect_format({}, "-"); }), HasSubstr("set data.format"));
}

}  // namespace lockstep::data
