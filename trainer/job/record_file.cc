#include "trainer/job/record_file.h"

#include <array>
#include <bit>
#include <cstdint>

#include "base/bytes.h"

namespace lockstep::job {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kChecksumBytes = sizeof(uint32_t);
constexpr size_t kHeaderBytes = sizeof(uint64_t) + kChecksumBytes;

constexpr std::array<uint32_t, 256> kCrc32cOfByte = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82F63B78U);
    table[byte] = crc;
  }
  return table;
}();

/// CRC-32C, masked as the format demands. zlib has only the other CRC-32.
uint32_t checksum(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) crc = (crc >> 8) ^ kCrc32cOfByte[static_cast<uint8_t>(crc ^ byte)];
  return std::rotr(~crc, 15) + 0xA282EAD8U;
}

std::string with_checksum(std::string_view bytes) {
  const uint32_t sum = checksum(bytes);
  return std::string(bytes).append(bytes_of(&sum, 1));
}

/// Whether `bytes` begin with `length` bytes and their checksum.
bool begins_sound(std::string_view bytes, uint64_t length) {
  return bytes.size() >= kChecksumBytes && length <= bytes.size() - kChecksumBytes &&
         load<uint32_t>(bytes.substr(length)) == checksum(bytes.substr(0, length));
}

}  // namespace

std::string frame_record(std::string_view payload) {
  const uint64_t length = payload.size();
  return with_checksum(bytes_of(&length, 1)) + with_checksum(payload);
}

std::vector<std::string_view> read_records(std::string_view bytes) {
  std::vector<std::string_view> payloads;
  while (bytes.size() >= kHeaderBytes) {
    const auto length = load<uint64_t>(bytes);
    const bool is_sound =
        begins_sound(bytes, sizeof(length)) && begins_sound(bytes.substr(kHeaderBytes), length);
    if (is_sound) payloads.push_back(bytes.substr(kHeaderBytes, length));
    bytes.remove_prefix(is_sound ? kHeaderBytes + length + kChecksumBytes : 1);
  }
  return payloads;
}

std::string_view record_around(std::string_view payload) {
  return {payload.data() - kHeaderBytes, kHeaderBytes + payload.size() + kChecksumBytes};
}

bool is_torn_record(std::string_view bytes) {
  return bytes.size() < kHeaderBytes + kChecksumBytes ||
         (begins_sound(bytes, sizeof(uint64_t)) &&
          load<uint64_t>(bytes) > bytes.size() - kHeaderBytes - kChecksumBytes);
}

}  // namespace lockstep::job
