#include "trainer/job/curve_file.h"

#include <algorithm>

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

}  // namespace lockstep::job
