#include "trainer/report/metric_writers.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "trainer/report/tensorboard_event.pb.h"

namespace lockstep::job {
namespace {

/// The sound records in a stretch of bytes that runs to the end of a file, and may begin anywhere.
struct CurveRecords {
  /// kSettled shows that no record before it is lost, in this file or an earlier one.
  enum class Fate { kLost, kKept, kSettled };
  struct Record {
    size_t offset = 0;
    /// As it was written.
    std::string bytes;
    Fate fate = Fate::kKept;
    /// Where the curves end if this is their last point.
    CurveEnd end;
  };

  std::vector<Record> sound;
  /// Where a last record begins that a kill has cut short, or else the end.
  size_t torn_offset = 0;
};

using Fate = CurveRecords::Fate;
using Record = CurveRecords::Record;

constexpr uint64_t kFirstReadBytes = 64 << 10;

bool is_lost(const Record& record) { return record.fate == Fate::kLost; }

/// That of the last settled record, if there is one.
std::optional<CurveEnd> settled_end(const CurveRecords& records) {
  for (const Record& record : std::views::reverse(records.sound)) {
    if (record.fate == Fate::kSettled) return record.end;
  }
  return std::nullopt;
}

/// Whether `bytes` hold nothing but records from `offset` on, with the lost ones last.
bool is_intact(std::string_view bytes, size_t offset, const CurveRecords& records) {
  for (const Record& record : records.sound) {
    if (!bytes.substr(offset).starts_with(record.bytes)) return false;
    offset += record.bytes.size();
  }
  return offset == records.torn_offset &&
         std::ranges::is_partitioned(records.sound, std::not_fn(is_lost));
}

/// Drops the lost records of a file, and returns their `settled_end`. It reads back from the
/// end only until it finds that. If it meets damage there, it warns, and writes the file again with
/// all of its sound records. Damage further back stays as it is, like all that follows it.
std::optional<CurveEnd> drop_lost_records(
    FileSystem& files, const std::string& path,
    const std::function<CurveRecords(std::string_view)>& find_records) {
  uint64_t start = files.size(path);
  std::string tail;
  CurveRecords records;
  for (uint64_t more = kFirstReadBytes; start > 0 && !settled_end(records); more *= 2) {
    start -= std::min(start, more);
    tail = files.read_from(path, start);
    records = find_records(tail);
  }

  if (is_intact(tail, start == 0 ? 0 : records.sound.front().offset, records)) {
    const auto lost = std::ranges::find_if(records.sound, is_lost);
    const size_t end = lost == records.sound.end() ? records.torn_offset : lost->offset;
    files.truncate(path, start + end);
    return settled_end(records);
  }

  std::string kept;
  for (const Record& record : find_records(files.read(path)).sound) {
    if (!is_lost(record)) kept += record.bytes;
  }
  log::warn("{} is damaged; leaving out what cannot be read, and keeping every sound point", path);
  files.replace(path, kept);
  return settled_end(records);
}

using Json = nlohmann::ordered_json;

/// Goes by the braces, of which a line has one pair, so that a damaged newline costs no point.
CurveRecords find_lines(std::string_view bytes, CurveEnd end) {
  CurveRecords lines{.torn_offset = bytes.rfind('\n') + 1};
  for (size_t open = bytes.find('{'); open != std::string_view::npos;
       open = bytes.find('{', open + 1)) {
    const size_t close = bytes.find_first_of("{}", open + 1);
    if (close == std::string_view::npos) break;
    const std::string text(bytes.substr(open, close + 1 - open));
    const Json point = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!point.contains("step") || !point["step"].is_number_integer()) continue;
    const bool is_of_evaluation = point.value("split", Json()) == "valid";
    const bool is_kept = end.keeps(point["step"], is_of_evaluation);
    if (!is_kept && close + 1 == bytes.size() && open == lines.torn_offset) break;
    lines.sound.push_back({open,
                           text + '\n',
                           is_kept ? Fate::kSettled : Fate::kLost,
                           {point["step"], !is_of_evaluation}});
  }
  return lines;
}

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

/// The whole record around a payload that `read_records` has found.
std::string_view record_around(std::string_view payload) {
  return {payload.data() - kHeaderBytes, kHeaderBytes + payload.size() + kChecksumBytes};
}

/// Whether `bytes` are the beginning of a record, and not all of it.
bool is_torn_record(std::string_view bytes) {
  return bytes.size() < kHeaderBytes + kChecksumBytes ||
         (begins_sound(bytes, sizeof(uint64_t)) &&
          load<uint64_t>(bytes) > bytes.size() - kHeaderBytes - kChecksumBytes);
}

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

bool is_of_evaluation(const TensorBoardEvent& event) {
  const auto& scalars = event.summary().scalar();
  return !scalars.empty() && scalars[0].tag().starts_with("valid/");
}

Fate fate_of(const TensorBoardEvent& event, CurveEnd end, bool only_points_settle) {
  if (event.has_summary())
    return end.keeps(event.step(), is_of_evaluation(event)) ? Fate::kSettled : Fate::kLost;
  // An attempt begins its file only after it has dropped all from its first step on.
  const bool settles = !only_points_settle && event.has_session() &&
                       end.keeps(event.step() - 1, /*is_of_evaluation=*/true);
  return settles ? Fate::kSettled : Fate::kKept;
}

CurveRecords find_events(std::string_view bytes, CurveEnd end, bool only_points_settle) {
  CurveRecords events;
  TensorBoardEvent event;
  for (const std::string_view payload : read_records(bytes)) {
    if (!event.ParseFromArray(payload.data(), static_cast<int>(payload.size()))) continue;
    const std::string_view record = record_around(payload);
    const size_t offset = record.data() - bytes.data();
    events.sound.push_back({offset,
                            std::string(record),
                            fate_of(event, end, only_points_settle),
                            {event.step(), !is_of_evaluation(event)}});
    events.torn_offset = offset + record.size();
  }
  if (!is_torn_record(bytes.substr(events.torn_offset))) events.torn_offset = bytes.size();
  return events;
}

std::string split_of(const CurvePoint& point) { return point.has_valid() ? "valid" : "train"; }

Metrics metrics_of(const CurvePoint::Evaluation& evaluation) {
  return {evaluation.metrics().begin(), evaluation.metrics().end()};
}

}  // namespace

CurvePoint& CurveSource::begin_point(int64_t step, int64_t epoch) {
  if (recent_.size() == kMostRecent) recent_.pop_front();
  CurvePoint& point = recent_.emplace_back();
  point.set_step(step);
  point.set_epoch(epoch);
  point.set_time(seconds_since_1970());
  work_ = {};
  clock_ = {};
  return point;
}

const CurvePoint* CurveSource::add_step(int64_t step, int64_t epoch, const StepOutcome& outcome,
                                        bool is_logged) {
  work_ += outcome.work;
  if (!is_logged) return nullptr;
  CurvePoint::Step values;
  values.set_loss(outcome.loss);
  values.set_learning_rate(outcome.learning_rate);
  values.set_gradient_norm(outcome.gradient_norm);
  values.set_items(work_.items);
  values.set_flops(work_.flops);
  values.set_seconds(clock_.seconds());
  CurvePoint& point = begin_point(step, epoch);
  *point.mutable_train() = values;
  return &point;
}

const CurvePoint& CurveSource::add_evaluation(int64_t step, int64_t epoch, int64_t examples,
                                              const Metrics& metrics) {
  CurvePoint& point = begin_point(step, epoch);
  point.mutable_valid()->set_examples(examples);
  point.mutable_valid()->mutable_metrics()->insert(metrics.begin(), metrics.end());
  return point;
}

MetricsLog::MetricsLog(FileSystem& files, const std::string& path, CurveEnd end) {
  const auto find = [&](std::string_view bytes) { return find_lines(bytes, end); };
  if (files.exists(path)) found_ = drop_lost_records(files, path, find).value_or(CurveEnd());
  // A rank that froze just past the fence may wake and write one more line. The next attempt has
  // left it the old file, or on storage without locks has the same step's line in that place.
  file_ = files.open(path, FileSystem::Mode::kContinue);
  files.sync_directory(parent_path(path));
}

bool MetricsLog::lacks(const CurvePoint& point) const {
  return !found_.keeps(point.step(), point.has_valid());
}

void MetricsLog::add(const CurvePoint& point, const Metrics& speeds) {
  Json line = {{"split", split_of(point)}, {"step", point.step()}, {"epoch", point.epoch()}};
  if (point.has_valid()) {
    line["examples"] = point.valid().examples();
    line.update(Json(metrics_of(point.valid())));
  } else {
    line["loss"] = point.train().loss();
    line["learning_rate"] = point.train().learning_rate();
    line["gradient_norm"] = point.train().gradient_norm();
  }
  std::string text = line.dump();
  text.pop_back();
  // These have a fixed width, so that each attempt gives a step's line the same place and length.
  for (const auto& [name, value] : speeds) text += fmt::format(R"(,"{}":{:.4e})", name, value);
  file_->append(fmt::format("{},\"time\":{:.3f}}}\n", text, point.time()));
}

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

TensorBoardLog::TensorBoardLog(FileSystem& files, const std::string& directory, CurveEnd end,
                               bool may_lack_points) {
  files.make_directories(directory);
  const std::vector<int64_t> earlier = stamps_in(files, directory);
  const auto find = [&](std::string_view bytes) {
    return find_events(bytes, end, may_lack_points);
  };
  for (const int64_t stamp : std::views::reverse(earlier)) {
    if (const auto found = drop_lost_records(files, join_path(directory, file_name(stamp)), find)) {
      found_ = *found;
      break;
    }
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

bool TensorBoardLog::lacks(const CurvePoint& point) const {
  return !found_.keeps(point.step(), point.has_valid());
}

void TensorBoardLog::add(const CurvePoint& point, const Metrics& values) {
  TensorBoardEvent event = event_at(point.step());
  event.set_wall_time(point.time());
  for (const auto& [name, value] : values) {
    TensorBoardEvent::Summary::Scalar& scalar = *event.mutable_summary()->add_scalar();
    scalar.set_tag(fmt::format("{}/{}", split_of(point), name));
    scalar.set_value(static_cast<float>(value));
  }
  file_->append(frame_record(event.SerializeAsString()));
}

MetricWriters::MetricWriters(FileSystem& files, const RunDirectory& run, CurveEnd end,
                             const SpeedGauge& gauge, const CurvePoints& recent)
    : lines_(files, run.metrics(), end),
      events_(files, run.tensorboard(), end, /*may_lack_points=*/!recent.empty()),
      gauge_(gauge) {
  for (const CurvePoint& point : recent) {
    if (!end.keeps(point.step(), point.has_valid())) continue;
    if (lines_.lacks(point)) add_line(point);
    if (events_.lacks(point)) add_event(point);
  }
  if (!recent.empty()) sync();  // The next checkpoint will not have them.
}

void MetricWriters::set_aside(FileSystem& files, const RunDirectory& run,
                              const std::string& folder) {
  // The lines come last, and so show that the copy is whole.
  const RunDirectory copy(folder);
  files.make_directories(folder);
  if (!files.exists(copy.metrics())) {
    TensorBoardLog::copy_out_of_sight(files, run.tensorboard(), copy.tensorboard());
    files.replace(copy.metrics(), files.exists(run.metrics()) ? files.read(run.metrics()) : "");
  }
  // A call that was killed may have left these names in memory only.
  files.sync_directory(folder);
  files.sync_directory(parent_path(folder));
}

void MetricWriters::add(const CurvePoint& point) {
  add_line(point);
  add_event(point);
}

Metrics MetricWriters::speeds_of(const CurvePoint::Step& step) const {
  const Speed speed = gauge_.speed_of({step.items(), step.flops()}, step.seconds());
  Metrics speeds = {{fmt::format("{}_per_second", gauge_.unit()), speed.items_per_second}};
  if (speed.mfu) speeds["mfu"] = *speed.mfu;
  return speeds;
}

void MetricWriters::add_line(const CurvePoint& point) {
  const bool has_speeds = point.has_train() && gauge_.is_of_transformer();
  lines_.add(point, has_speeds ? speeds_of(point.train()) : Metrics());
}

void MetricWriters::add_event(const CurvePoint& point) {
  Metrics values = point.has_valid() ? metrics_of(point.valid()) : speeds_of(point.train());
  if (point.has_train()) {
    values.insert({{"loss", point.train().loss()},
                   {"learning_rate", point.train().learning_rate()},
                   {"gradient_norm", point.train().gradient_norm()}});
  }
  events_.add(point, values);
}

void MetricWriters::sync() {
  lines_.sync();
  events_.sync();
}

}  // namespace lockstep::job
