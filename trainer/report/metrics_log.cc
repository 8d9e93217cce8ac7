#include "trainer/report/metrics_log.h"
#include <algorithm>
#include <nlohmann/json.hpp>
#include "base/log.h"

namespace lockstep::job {
namespace {

using Fate = CurveRecords::Fate;
using Record = CurveRecords::Record;

constexpr uint64_t kFirstReadBytes = 64 << 10;

bool is_lost(const Record& record) { return record.fate == Fate::kLost; }

bool has_settled(const CurveRecords& records) {
  return std::ranges::count(records.sound, Fate::kSettled, &Record::fate) > 0;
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

}  // namespace

bool drop_lost_records(FileSystem& files, const std::string& path,
                       const std::function<CurveRecords(std::string_view)>& find_records) {
  uint64_t start = files.size(path);
  std::string tail;
  CurveRecords records;
  for (uint64_t more = kFirstReadBytes; start > 0 && !has_settled(records); more *= 2) {
    start -= std::min(start, more);
    tail = files.read_from(path, start);
    records = find_records(tail);
  }

  if (is_intact(tail, start == 0 ? 0 : records.sound.front().offset, records)) {
    const auto lost = std::ranges::find_if(records.sound, is_lost);
    const size_t end = lost == records.sound.end() ? records.torn_offset : lost->offset;
    // A new file is out of reach of an earlier attempt that still has the old one open.
    if (start == 0) {
      files.replace(path, std::string_view(tail).substr(0, end));
    } else {
      files.truncate(path, start + end);
    }
    return has_settled(records);
  }

  std::string kept;
  for (const Record& record : find_records(files.read(path)).sound) {
    if (!is_lost(record)) kept += record.bytes;
  }
  log::warn("{} is damaged; leaving out what cannot be read, and keeping every sound point", path);
  files.replace(path, kept);
  return has_settled(records);
}

namespace {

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
    const bool is_kept = end.keeps(point["step"], point.value("split", Json()) == "valid");
    if (!is_kept && close + 1 == bytes.size() && open == lines.torn_offset) break;
    lines.sound.push_back(
        {open, text + '\n', is_kept ? CurveRecords::Fate::kSettled : CurveRecords::Fate::kLost});
  }
  return lines;
}

}  // namespace

MetricsLog::MetricsLog(FileSystem& files, const std::string& path, CurveEnd end) {
  if (files.exists(path))
    drop_lost_records(files, path, [&](std::string_view bytes) { return find_lines(bytes, end); });
  // A rank that froze just past the fence may wake and write one more line. That then lands where
  // the next attempt, which repeats its steps, has the same line.
  file_ = files.open(path, FileSystem::Mode::kContinue);
  files.sync_directory(parent_path(path));
}

void MetricsLog::add_train(int64_t step, int64_t epoch, double loss, double learning_rate) {
  const Json line = {{"split", "train"},
                     {"step", step},
                     {"epoch", epoch},
                     {"loss", loss},
                     {"learning_rate", learning_rate}};
  file_->append(line.dump() + '\n');
}

void MetricsLog::add_valid(int64_t step, int64_t epoch, int64_t examples, const Metrics& metrics) {
  Json line = {{"split", "valid"}, {"step", step}, {"epoch", epoch}, {"examples", examples}};
  line.update(Json(metrics));
  file_->append(line.dump() + '\n');
}

}  // namespace lockstep::job
