#include <fcntl.h>
#include <sys/stat.h>

#include "base/local_files.h"
#include "config/load.h"
#include "tests/trainer/data/formats/reading.h"
#include "trainer/data/formats/sniff.h"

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

  void close() { input_ = FileDescriptor(); }
  void send(std::string_view bytes) const {
    EXPECT_EQ(::write(input_.get(), bytes.data(), bytes.size()), std::ssize(bytes));
  }

 private:
  FileDescriptor saved_;
  FileDescriptor input_;
};

}  // namespace

Reading plain_in(const std::string& encoding) {
  Reading reading = plain;
  reading.settings += fmt::format(" encoding: '{}'", encoding);
  return reading;
}

TEST(Encoding, WithoutASettingAnythingButUtf8IsAnErrorThatNoRowSkips) {
  Reading lenient = plain;
  lenient.settings += " max_bad_rows: 100";
  EXPECT_THAT(lenient("\uFEFFa\ncafé"), ElementsAre("1:a", "2:café"));
  for (const char* encoding : {"CP1251", "GBK", "SHIFT_JIS", "KOI8-R"}) {
    EXPECT_THAT(lenient.error(encoded("a\nb\nхорошо\n", encoding)),
                AllOf(HasSubstr("a.txt:3: the line is not UTF-8"),
                      HasSubstr("data.encoding or --encoding, such as Windows-1252")));
  }
  for (const char* encoding : {"UTF-16", "UTF-16LE", "UTF-16BE", "UTF-32LE"}) {
    EXPECT_THAT(lenient.error(encoded("a\nb\n", encoding)),
                AllOf(HasSubstr("a.txt:1: "), HasSubstr("data.encoding")));
  }
}

TEST(Encoding, TheSettingHoldsUnlessTheFileHasTheMarkOfUtf8) {
  EXPECT_THAT(plain_in("CP1251")(encoded("да\n", "CP1251")), ElementsAre("1:да"));
  EXPECT_THAT(plain_in("CP1251")("\uFEFFда\n"), ElementsAre("1:да"));
  EXPECT_THAT(plain_in("CP1251").error(encoded("да 1\n", "UTF-16")), HasSubstr("data.encoding"));
  EXPECT_THAT(plain_in("klingon").error("a"),
              HasSubstr("data.encoding: \"klingon\" is not one of"));
}

TEST(Encoding, UnderASettingDamageSpoilsOnlyItsOwnLine) {
  using namespace std::string_literals;
  const auto utf16 = [](std::string_view text) { return encoded(text, "UTF-16LE"); };
  EXPECT_THAT(plain_in("UTF-16LE")(utf16("\uFEFFa\nb") + "\0\xDC"s + utf16("\nc\nd") + "e"),
              ElementsAre("1:a", HasSubstr("2! the line is not UTF-16LE text"), "3:c",
                          HasSubstr("4! the line is not UTF-16LE text")));
  EXPECT_THAT(plain_in("utf-8")("caf\xE9\né"), ElementsAre(HasSubstr("1! the line is not"), "2:é"));
  EXPECT_THAT(plain("a\none\0two\nb"s),
              ElementsAre("1:a", HasSubstr("2! the line holds a NUL"), "3:b"));
  EXPECT_THAT(plain.error("PK\x03\x04...."), HasSubstr("save the sheet as CSV"));
}

TEST(Encoding, AConfigWithAFallbackIsPointedToTheSetting) {
  EXPECT_THAT(error_of([] { config::parse_job("data { fallback_encoding: 'GBK' }", "job.pbtxt"); }),
              AllOf(HasSubstr("fallback_encoding"), HasSubstr("\"encoding\"")));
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
      EXPECT_TRUE(plain_in(encoding)(encoded(first + "\r\nb\r\n", encoding)) ==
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
  std::string flipped = gzipped("one\ntwo\n");
  flipped[flipped.size() - 6] ^= 1;
  EXPECT_THAT(plain.error(flipped), HasSubstr("the gzip data is damaged"));
  EXPECT_THAT(plain("\037a\n"), ElementsAre("1:\037a"));
}

TEST(Zstd, FramesFollowEachOtherAndThoseToSkipAreSkipped) {
  const std::string skipped("P*M\x18\x02\0\0\0xy", 10);
  const std::string file = zstd_packed("a\nb") + zstd_packed("") + skipped + zstd_packed("c\n");
  EXPECT_THAT(plain(file), ElementsAre("1:a", "2:bc"));
  EXPECT_THAT(plain(skipped + file), ElementsAre("1:a", "2:bc"));
  EXPECT_THAT(Reading{"a.TSV.zst"}(zstd_packed("a\tb\n"
                                               "text\tlabel\nc\td\n")),
              ElementsAre("3:c|d"));
  for (const std::string text : {"(", "(a)", "P*M", "P*Ma"}) {
    EXPECT_THAT(plain(text), ElementsAre("1:" + text));
  }
}

TEST(Zstd, AFrameMayEndJustWhereABufferDoes) {
  for (const size_t length : {(1 << 16) - 1, 1 << 16, (1 << 16) + 1, 1 << 20}) {
    const std::string line(length, 'a');
    EXPECT_TRUE(plain(zstd_packed(line)) == std::vector{"1:" + line}) << length;
  }
}

TEST(Zstd, DataThatIsCutOrDamagedAnywhereIsRefused) {
  Reading lenient = plain;
  lenient.settings += " max_bad_rows: 100";
  const std::string file = zstd_packed("one\ntwo\n");
  const auto is_refused = HasSubstr("the zstd data is damaged or cut short");
  for (size_t size = 4; size < file.size(); ++size) {
    EXPECT_THAT(lenient.error(file.substr(0, size)), is_refused) << size;
    std::string flipped = file;
    flipped[size] ^= 1;
    EXPECT_THAT(lenient.error(flipped), HasSubstr("the zstd data")) << size;
  }
  EXPECT_THAT(lenient.error(file + "m"), AllOf(HasSubstr("a.txt:3: "), is_refused));
  EXPECT_THAT(lenient.error(file + "more than a header"), is_refused);
  EXPECT_THAT(lenient.error(std::string("\x28\xB5\x2F\xFD\0\xA8\x09\0\0a", 10)),
              HasSubstr("zstd -d --long=31"));
}

TEST(Pipe, GivesTheRowsOfEachZstdFrameAsItComes) {
  const config::Data settings = parse_settings("format: CSV");
  const PipedStdin pipe;
  pipe.send(zstd_packed("text\n1\n"));
  RowReader reader(settings, "-", {"text"}, kPrediction);
  for (Row row; const char* cell : {"1", "2"}) {
    ASSERT_TRUE(reader.next(row));
    EXPECT_THAT(row.cells[0], ElementsAre(cell));
    EXPECT_TRUE(reader.would_wait());
    pipe.send(zstd_packed("2\n"));
  }
}

TEST(Pipe, CannotCarryParquet) {
  const config::Data settings;
  const PipedStdin pipe;
  pipe.send("PAR1\x15\x04");
  EXPECT_THAT(error_of([&] { RowReader(settings, "-", {"text"}, kPrediction); }),
              HasSubstr("stdin is a pipe, and Parquet is read from its end"));
}

TEST(Pipe, EachRowComesAsSoonAsItIsSent) {
  struct Case {
    std::string settings;
    std::string opening;
    /// Has the cell in place of the @.
    std::string row;
    std::string column = "text";
    std::string cell = "7";
  };
  const std::vector<Case> cases = {
      {"format: CSV", "text\n", "@\n"},
      {"format: CSV", "Title\r\n\r\nid;text\r\n", "1;@\r\n"},
      {"format: CSV", "id;text\r", "1;@\r"},
      {"feature { name: 'text' text {} }", "text\n", "@\n"},
      {"format: CSV columns: ['id', 'text']", "", "1::@\n"},
      {"format: CSV columns: ['label', 'text']", "", "@\n"},
      {"format: TSV", "id\ttext\n", "1\t@\n", "text", "\"open"},
      {"format: TSV columns: ['text', 'id']", "", "@\t1\n", "text", "\"a, b"},
      {"", "", "{\"text\": @}\n"},
      {"format: JSONL", "[{\"text\": 7}", ",{\"text\": @}"},
      {"format: JSONL", "", "{\n  \"text\": @\n}\n"},
      {"", "", "__label__a @\n"},
      {"format: TEXT", "", "@\n"},
      {"", "", "1 3:@\n", "3"},
      {"format: SLOTS", "", "text:@\n"}};
  for (const Case& test : cases) {
    SCOPED_TRACE(test.settings + " " + test.row);
    const std::string line = std::string(test.row).replace(test.row.find('@'), 1, test.cell);
    const config::Data settings = parse_settings(test.settings);
    const PipedStdin pipe;
    pipe.send(test.opening.starts_with('[') ? test.opening : test.opening + line);
    RowReader reader(settings, "-", {test.column}, kPrediction);
    EXPECT_THAT(reader.parts(), ElementsAre("stdin"));
    for (int i = 0; i < 3; ++i) {
      Row row;
      ASSERT_TRUE(reader.next(row));
      EXPECT_EQ(row.problem, "");
      EXPECT_THAT(row.cells[0], ElementsAre(test.cell));
      EXPECT_TRUE(reader.would_wait());
      pipe.send(line);
    }
  }
}

TEST(Pipe, AMisspeltHeaderIsRefusedWhileThePipeIsOpen) {
  const config::Data settings = parse_settings("format: CSV");
  const PipedStdin pipe;
  pipe.send("txt\ngood\n");
  EXPECT_THAT(error_of([&] { RowReader(settings, "-", {"text"}, kPrediction); }),
              HasSubstr("has no column \"text\""));
}

TEST(Pipe, AReaderWouldWaitOnlyOnceItsWholeLinesAreTaken) {
  const config::Data settings = parse_settings("format: CSV");
  const std::string start = "id,text\n1,a\n2,b\n\n3,";
  const PipedStdin pipe;
  pipe.send(start);
  const TemporaryDirectory scratch;
  RowReader piped(settings, "-", {"text"}, kPrediction);
  RowReader stored(settings, write_file(scratch / "a", start), {"text"}, kPrediction);
  for (Row row; const bool is_last : {false, true}) {
    ASSERT_TRUE(piped.next(row) && stored.next(row));
    EXPECT_EQ(piped.would_wait(), is_last);
    EXPECT_FALSE(stored.would_wait());
  }
}

TEST(Pipe, MayCarryGzipData) {
  PipedStdin pipe;
  pipe.send(gzipped("a\n") + gzipped("b\n"));
  pipe.close();
  const std::vector<Row> rows = plain.rows_at("-");
  ASSERT_EQ(rows.size(), 2);
  EXPECT_THAT(rows[1].cells[0], ElementsAre("b"));
}

TEST(Pipe, AKeyThatNeverComesIsAnErrorAtTheEnd) {
  const Reading read{.settings = "format: JSONL", .columns = {"a", "b"}, .purpose = kPrediction};
  for (const bool comes : {true, false}) {
    PipedStdin pipe;
    pipe.send(comes ? "{\"a\": 1}\n{\"b\": 2}\n" : "{\"a\": 1}\n{\"c\": 2}\n");
    pipe.close();
    if (comes) {
      EXPECT_EQ(read.rows_at("-").size(), 2);
    } else {
      EXPECT_THAT(error_of([&] { read.rows_at("-"); }), HasSubstr("no row of stdin has \"b\""));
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

TEST(DetectFormat, GoesByTheSettingThenTheContentThenTheName) {
  const TemporaryDirectory scratch;
  const auto detect = [&](const char* name, const char* content, const std::string& more = "") {
    return detect_format(parse_settings("feature { name: 'text' text {} }" + more),
                         write_file(scratch / name, content));
  };
  EXPECT_EQ(detect("a.csv", "", "format: SLOTS"), config::Data::SLOTS);
  EXPECT_EQ(detect("a.TSV.gz", ""), config::Data::TSV);
  EXPECT_EQ(detect("a.txt", "\n\uFEFF__label__a b"), config::Data::FASTTEXT);
  EXPECT_EQ(detect("a.csv", "__label__a b"), config::Data::FASTTEXT);
  EXPECT_EQ(detect("a.csv", "__label__a,b", "columns: ['label', 'text']"), config::Data::CSV);
  EXPECT_EQ(detect("a.json", R"({"a": 1})"), config::Data::JSONL);
  EXPECT_EQ(detect("a.txt", "label,I1,C1"), config::Data::CSV);
  EXPECT_EQ(detect("a.txt", "Title\nlabel\ttext"), config::Data::TSV);
  EXPECT_THAT(error_of([&] { detect("a.txt", "well, yes\ncall, text, or write"); }),
              HasSubstr("set data.format"));
  EXPECT_THAT(error_of([] { detect_format({}, "-"); }), HasSubstr("not a pipe"));
}

}  // namespace lockstep::data
