#include "checkpoint/safetensors.h"

#include "base/bytes.h"
#include "tests/support/checks.h"

namespace lockstep::checkpoint {
namespace {

std::string file_with(const std::string& header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(bytes_of(&length, 1)) + header + std::string(data_bytes, 'x');
}

}  // namespace

TEST(Safetensors, WritesTheBytesOfTheReferenceImplementation) {
  const std::vector<float> values = {1, 2};
  const EncodedFile file = encode_safetensors({{"w", {DType::kF32, {2}, bytes_of(values)}}});
  EXPECT_EQ(file.header,
            file_with(R"({"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}  )", 0));
  const std::string whole = file.header + std::string(file.data.at(0));
  EXPECT_EQ(load_all<float>(decode_safetensors(whole, "f").at("w").bytes), values);
}

TEST(Safetensors, RefusesEachKindOfMalformedFile) {
  const auto error = [](const std::string& file) {
    return error_of([&] { decode_safetensors(file, "f"); });
  };
  const std::string entry = R"({"dtype":"F32","shape":[2],"data_offsets":[0,8]})";
  EXPECT_THAT(error("short"), HasSubstr("ends inside its header"));
  EXPECT_THAT(error(file_with("[1]", 0)), HasSubstr("malformed"));
  EXPECT_THAT(error(file_with(std::string(100000, '['), 0)), HasSubstr("nested too deeply"));
  EXPECT_THAT(error(file_with("{\"a\":" + entry + "}", 7)), HasSubstr("do not fit"));
  EXPECT_THAT(error(file_with("{\"a\":" + entry + "}", 9)), HasSubstr("after the last tensor"));
  EXPECT_THAT(error(file_with("{\"a\":" + entry + ",\"b\":" + entry + "}", 8)),
              HasSubstr("overlap"));
  EXPECT_THAT(
      error(file_with(R"({"a":{"dtype":"F32","shape":[4611686018427387904],"data_offsets":[0,0]}})",
                      0)),
      HasSubstr("do not fit"));
}

}  // namespace lockstep::checkpoint
