#include "trainer/init/spread_reading.h"

#include <algorithm>
#include <filesystem>

#include "trainer/data/formats/byte_reader.h"

namespace lockstep::init {
namespace {

using Position = data::RowReader::Position;

constexpr uint64_t kStretchBytes = uint64_t{128} << 10;
/// Gzip data is taken to unpack to so many times its size, and to be so many times faster to pass
/// over than to read as rows.
constexpr uint64_t kGzipRatio = 4;
constexpr uint64_t kSkipSpeed = 16;
/// These bound time and memory for data that unpacks to far more.
constexpr int64_t kMostRowsRead = 8'000'000;
constexpr uint64_t kMostTextRead = uint64_t{128} << 20;

uint64_t text_bytes(const data::Row& row) {
  uint64_t bytes = 0;
  for (const data::Cell& cell : row.cells) {
    for (const std::string& value : cell) bytes += value.size();
  }
  return bytes;
}

/// The parts of an input, laid end to end.
class Parts {
 public:
  explicit Parts(const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      const uint64_t size = std::filesystem::file_size(name);
      if (total() == 0 && size > 0) is_gzipped_ = data::ByteReader(name).is_gzipped();
      starts_.push_back(total() + size);
    }
  }

  uint64_t total() const { return starts_.back(); }
  bool is_gzipped() const { return is_gzipped_; }
  uint64_t offset_of(Position position) const { return starts_[position.part] + position.offset; }

  /// Each part is taken to end at the share `reach` of its size.
  Position position_at(uint64_t offset, double reach) const {
    const auto start = std::ranges::upper_bound(starts_, offset) - 1;
    return {static_cast<int>(start - starts_.begin()),
            static_cast<uint64_t>(static_cast<double>(offset - *start) * reach)};
  }

 private:
  std::vector<uint64_t> starts_ = {0};
  bool is_gzipped_ = false;
};

/// After a skip, passes over rows until several in a row are sound, which the lines inside a quoted
/// cell hardly are.
void find_row_start(data::RowReader& reader, data::Row& row) {
  constexpr int kSoundRows = 4;
  constexpr int kMostPassed = 200;
  const int part = reader.position().part;
  for (int passed = 0, sound = 0; sound < kSoundRows && passed < kMostPassed; ++passed) {
    try {
      if (!reader.next(row)) return;
      sound = row.problem.empty() ? sound + 1 : 0;
    } catch (const InputError&) {
      // The quote that closes the torn cell looks like one that opens a cell and never ends.
      if (reader.position().part != part) throw;
      sound = 0;
    }
  }
}

}  // namespace

Coverage read_spread(data::RowReader& reader, uint64_t most_bytes,
                     const std::function<void(data::Row&)>& visit) {
  const Parts parts(reader.parts());
  const uint64_t total = parts.total();
  const auto share_of_total = [&](uint64_t bytes) {
    return std::min(static_cast<double>(bytes) / static_cast<double>(total), 1.0);
  };
  const uint64_t budget =
      std::max(most_bytes / (parts.is_gzipped() ? kGzipRatio : 1), 2 * kStretchBytes);
  const uint64_t stretches = total <= budget ? 1 : budget / kStretchBytes;
  const double reach = parts.is_gzipped() ? share_of_total(kSkipSpeed * budget) : 1;

  data::Row row;
  uint64_t bytes_read = 0;
  for (uint64_t i = 0; i < stretches; ++i) {
    const uint64_t target = i == 0 ? 0 : (total - kStretchBytes) / (stretches - 1) * i;
    if (i > 0 && reader.skip_to(parts.position_at(target, reach))) find_row_start(reader, row);
    const uint64_t begin = parts.offset_of(reader.position());
    const auto progress = [&] { return parts.offset_of(reader.position()) - begin; };
    const bool runs_to_end = i + 1 == stretches && reach == 1;
    for (uint64_t rows = 0, text = 0;
         rows < kMostRowsRead / stretches && text < kMostTextRead / stretches &&
         (runs_to_end || progress() < kStretchBytes) && reader.next(row);
         ++rows) {
      text += text_bytes(row);
      visit(row);
    }
    bytes_read += progress();
  }
  if (bytes_read >= total) return {};
  const double share = share_of_total(std::max<uint64_t>(bytes_read, 1));
  return {.scale = 1 / share, .reach = stretches == 1 ? share : reach};
}

}  // namespace lockstep::init
