#include "trainer/data/formats/zstd_stream.h"

#include <zstd.h>
#include <zstd_errors.h>

#include <new>

namespace lockstep::data {
namespace {

constexpr std::string_view kZstdDamage = "the zstd data is damaged or cut short";

std::string_view describe_zstd_error(ZSTD_ErrorCode code) {
  switch (code) {
    case ZSTD_error_memory_allocation: throw std::bad_alloc();
    case ZSTD_error_frameParameter_windowTooLarge:
      return "the zstd data needs a window of more than 128 MiB; unpack it with `zstd -d "
             "--long=31`";
    case ZSTD_error_dictionary_wrong:
      return "the zstd data needs a dictionary; unpack it with `zstd -d -D DICTIONARY`";
    default: return kZstdDamage;
  }
}

}  // namespace

bool ZstdStream::may_start_with(std::string_view start) {
  start = start.substr(0, kSignatureBytes);
  if (start.empty()) return false;
  // The second kind is a frame to skip, such as pzstd puts before each of the others.
  return std::string_view("\x28\xB5\x2F\xFD").starts_with(start) ||
         ((start[0] & 0xF0) == 0x50 && std::string_view("*M\x18").starts_with(start.substr(1)));
}

ZstdStream::ZstdStream() : context_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (!context_) throw std::bad_alloc();
}

void ZstdStream::feed(std::string_view packed) {
  packed_ = packed;
  taken_ = 0;
}

size_t ZstdStream::unpack(std::span<char> output) {
  ZSTD_inBuffer from{packed_.data(), packed_.size(), taken_};
  ZSTD_outBuffer to{output.data(), output.size(), 0};
  const size_t result = ZSTD_decompressStream(context_.get(), &to, &from);
  if (ZSTD_isError(result) != 0) {
    failure_ = describe_zstd_error(ZSTD_getErrorCode(result));
    return 0;
  }
  taken_ = from.pos;
  is_within_frame_ = result != 0;
  has_output_ = is_within_frame_ && to.pos == to.size;
  return to.pos;
}

std::string_view ZstdStream::damage() const {
  return !has_failed() && is_within_frame_ ? kZstdDamage : failure_;
}

}  // namespace lockstep::data
