#include "tests/trainer/data/formats/support/files.h"

#include <google/protobuf/text_format.h>
#include <iconv.h>
#include <zlib.h>
#include <zstd.h>

#include <stdexcept>

namespace lockstep::data {

config::Data parse_settings(const std::string& text) {
  config::Data settings;
  if (!google::protobuf::TextFormat::ParseFromString(text, &settings)) {
    throw std::invalid_argument("these are not data settings: " + text);
  }
  return settings;
}

std::string gzipped(std::string_view bytes) {
  z_stream stream{};
  constexpr int kWriteGzip = 16;
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + kWriteGzip, 8, Z_DEFAULT_STRATEGY);
  std::string input(bytes);
  std::string output(deflateBound(&stream, input.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(input.data());
  stream.avail_in = input.size();
  stream.next_out = reinterpret_cast<Bytef*>(output.data());
  stream.avail_out = output.size();
  deflate(&stream, Z_FINISH);
  output.resize(stream.total_out);
  deflateEnd(&stream);
  return output;
}

std::string zstd_packed(std::string_view bytes) {
  ZSTD_CCtx* context = ZSTD_createCCtx();
  ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
  std::string output(ZSTD_compressBound(bytes.size()), '\0');
  output.resize(ZSTD_compress2(context, output.data(), output.size(), bytes.data(), bytes.size()));
  ZSTD_freeCCtx(context);
  return output;
}

std::string encoded(std::string_view utf8, const std::string& encoding) {
  std::string input(utf8);
  std::string output(4 * input.size(), '\0');
  char* in = input.data();
  char* out = output.data();
  size_t in_left = input.size();
  size_t out_left = output.size();
  iconv_t converter = iconv_open(encoding.c_str(), "UTF-8");
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) throw std::invalid_argument(encoding + " lacks a character of " + input);
  output.resize(output.size() - out_left);
  return output;
}

}  // namespace lockstep::data
