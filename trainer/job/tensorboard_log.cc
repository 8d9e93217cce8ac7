#include "trainer/job/tensorboard_log.h"

#include <algorithm>
#include <ranges>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "trainer/job/record_file.h"
#include "trainer/job/tensorboard_event.pb.h"

namespace lockstep::job {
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
  using Fate = CurveRecords::Fate;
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
