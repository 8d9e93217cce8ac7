// What needs no Apache Arrow. tests/python/test_parquet.py has the rest.

#include "tests/trainer/data/formats/reading.h"
#include "trainer/data/formats/parquet_file.h"
#include "trainer/data/formats/sniff.h"

namespace lockstep::data {
namespace {

constexpr std::string_view kParquetStart = "PAR1\x15\x04\x15\xFF and a page";

}  // namespace

TEST(Parquet, IsChosenByItsFirstBytesOrItsName) {
  const TemporaryDirectory scratch;
  const auto detect = [&](const char* name, std::string_view content) {
    return detect_format({}, write_file(scratch / name, content));
  };
  EXPECT_EQ(detect("a.csv", kParquetStart), config::Data::PARQUET);
  EXPECT_EQ(detect("a.Parquet", "\xFF\xFF"), config::Data::PARQUET);
  EXPECT_EQ(detect("a.csv", "PAR1,PAR2\n1,2\n"), config::Data::CSV);
}

TEST(Parquet, AFileThatIsNotWholeIsRefusedWithTheCause) {
  const Reading read{.name = "a.parquet"};
  EXPECT_THAT(read.error(kParquetStart), HasSubstr("a.parquet is cut short"));
  EXPECT_THAT(read.error("PAR1"), HasSubstr("a.parquet is cut short"));
  EXPECT_THAT(read.error(""), HasSubstr("a.parquet is empty"));
  EXPECT_THAT(read.error("text,label\n"), HasSubstr("is no Parquet file"));
  EXPECT_THAT(read.error("PARE\x15"), HasSubstr("a.parquet is encrypted"));
  EXPECT_THAT(read.error(gzipped(kParquetStart)), HasSubstr("unpack it"));
  EXPECT_THAT(read.error(zstd_packed(kParquetStart)), HasSubstr("unpack it"));
}

TEST(Parquet, IsNotReadAsText) {
  EXPECT_THAT((Reading{"a", "format: CSV"}.error(kParquetStart)),
              HasSubstr("is a Parquet file, but is read as text"));
  const TemporaryDirectory scratch;
  write_file(scratch / "0.csv", "text,label\na,b\n");
  write_file(scratch / "1.csv", kParquetStart);
  EXPECT_THAT(error_of([&] { Reading().rows_at(scratch / "*"); }),
              HasSubstr("1.csv is a Parquet file"));
}

TEST(Parquet, WithoutArrowTheErrorSaysHowToGetIt) {
  const TemporaryDirectory scratch;
  EXPECT_THAT(error_of([&] { load_parquet_module(scratch / "liblockstep_parquet.so"); }),
              AllOf(HasSubstr("WHEEL[parquet]"), HasSubstr("scripts/fetch_arrow.sh")));
}

}  // namespace lockstep::data
