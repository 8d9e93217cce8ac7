#include "trainer/report/tensorboard.h"
#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <ranges>
#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "trainer/report/tensorboard_event.pb.h"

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

namespace {

constexpr std::string_view kEventFilePrefix = "events.out.tfevents.";
constexpr std::string_view kEventFileSuffix = ".lockstep";

double seconds_since_1970() {
  return Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// The number in the name of one of our files. Other programs' files have none.
std::optional<int64_t> stamp_of(std::string_view name) {
  if (!name.starts_with(kEventFilePrefix)) return std::nullopt;
  name.remove_prefix(kEventFilePrefix.size());
  if (!name.ends_with(kEventFileSuffix)) return std::nullopt;
  name.remove_suffix(kEventFileSuffix.size());
  return name.size() == 10 ? parse_integer(name) : std::nullopt;
}

TensorBoardEvent event_at(int64_t step) {
  TensorBoardEvent event;
  event.set_wall_time(seconds_since_1970());
  event.set_step(step);
  return event;
}

std::string file_name(int64_t stamp) {
  return fmt::format("{}{:010}{}", kEventFilePrefix, stamp, kEventFileSuffix);
}

/// Of our files, from the oldest to the newest.
std::vector<int64_t> stamps_in(FileSystem& files, const std::string& directory) {
  std::vector<int64_t> stamps;
  for (const std::string& name : files.list(directory)) {
    if (const std::optional<int64_t> stamp = stamp_of(name)) stamps.push_back(*stamp);
  }
  return stamps;
}

CurveRecords::Fate fate_of(const TensorBoardEvent& event, CurveEnd end) {
  if (event.has_summary()) {
    const auto& scalars = event.summary().scalar();
    const bool is_of_evaluation = !scalars.empty() && scalars[0].tag().starts_with("valid/");
    return end.keeps(event.step(), is_of_evaluation) ? Fate::kSettled : Fate::kLost;
  }
  // An attempt begins its file only after it has dropped all from its first step on.
  const bool settles =
      event.has_session() && end.keeps(event.step() - 1, /*is_of_evaluation=*/true);
  return settles ? Fate::kSettled : Fate::kKept;
}

CurveRecords find_events(std::string_view bytes, CurveEnd end) {
  CurveRecords events;
  TensorBoardEvent event;
  for (const std::string_view payload : read_records(bytes)) {
    if (!event.ParseFromArray(payload.data(), static_cast<int>(payload.size()))) continue;
    const std::string_view record = record_around(payload);
    const size_t offset = record.data() - bytes.data();
    events.sound.push_back({offset, std::string(record), fate_of(event, end)});
    events.torn_offset = offset + record.size();
  }
  if (!is_torn_record(bytes.substr(events.torn_offset))) events.torn_offset = bytes.size();
  return events;
}

}  // namespace

TensorBoardLog::TensorBoardLog(FileSystem& files, const std::string& directory, CurveEnd end) {
  files.make_directories(directory);
  const std::vector<int64_t> earlier = stamps_in(files, directory);
  const auto find = [&](std::string_view bytes) { return find_events(bytes, end); };
  for (const int64_t stamp : std::views::reverse(earlier)) {
    if (drop_lost_records(files, join_path(directory, file_name(stamp)), find)) break;
  }
  // Files are read in the order of their names, and this host's clock may be behind the last one's.
  const int64_t stamp = std::max(static_cast<int64_t>(seconds_since_1970()),
                                 earlier.empty() ? 0 : earlier.back() + 1);

  TensorBoardEvent version = event_at(0);
  version.set_file_version("brain.Event:2");
  TensorBoardEvent start = event_at(end.step + 1);
  start.mutable_session()->set_status(TensorBoardEvent::Session::START);
  file_ = files.open(join_path(directory, file_name(stamp)), FileSystem::Mode::kAppend);
  file_->append(frame_record(version.SerializeAsString()) +
                frame_record(start.SerializeAsString()));
  files.sync_directory(directory);
}

void TensorBoardLog::copy_out_of_sight(FileSystem& files, const std::string& from,
                                       const std::string& to) {
  if (!files.exists(from)) return;
  for (const int64_t stamp : stamps_in(files, from)) {
    files.make_directories(to);
    files.replace(join_path(to, fmt::format("events.out.{:010}{}", stamp, kEventFileSuffix)),
                  files.read(join_path(from, file_name(stamp))));
  }
}

void TensorBoardLog::add(std::string_view split, int64_t step, const Metrics& values) {
  TensorBoardEvent event = event_at(step);
  for (const auto& [name, value] : values) {
    TensorBoardEvent::Summary::Scalar& scalar = *event.mutable_summary()->add_scalar();
    scalar.set_tag(fmt::format("{}/{}", split, name));
    scalar.set_value(static_cast<float>(value));
  }
  file_->append(frame_record(event.SerializeAsString()));
}

}  // namespace lockstep::job
