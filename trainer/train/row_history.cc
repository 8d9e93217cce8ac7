#include "trainer/train/row_history.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace lockstep::job {
namespace {

/// About a MB, and whole words of bits.
int block_bits_for(size_t row_bytes) {
  const size_t rows = std::max<size_t>((size_t{1} << 20) / row_bytes, 64);
  return static_cast<int>(std::bit_width(rows)) - 1;
}

bool is_held_by_none(const std::shared_ptr<RowHistory>& history) {
  return history.use_count() == 1;
}

}  // namespace

RowHistory::RowHistory(Tensor live, std::string spill_directory)
    : live_(std::move(live)),
      live_rows_(reinterpret_cast<const char*>(live_.address())),
      row_count_(live_.rows()),
      row_bytes_(live_.spec().row_bytes()),
      block_bits_(block_bits_for(row_bytes_)),
      most_saved_(std::min(int64_t{1} << block_bits_, row_count_)),
      spill_directory_(std::move(spill_directory)),
      saved_(row_count_ / 64 + 1),
      blocks_((row_count_ >> block_bits_) + 1) {
  constexpr size_t kWorthAFile = 4 << 20;
  if (!spill_directory_.empty() && live_.bytes().size() >= kWorthAFile)
    most_saved_ = std::max<int64_t>(most_saved_ / kMemoryRatio, 1);
}

void RowHistory::reset() {
  const std::scoped_lock lock(mutex_);
  std::ranges::fill(saved_, 0);
  for (Block& block : blocks_) {
    block.rows.clear();
    block.is_spilled = false;
  }
  forgotten_blocks_ = 0;
}

Range RowHistory::rows_of(int64_t block) const {
  return {block << block_bits_, std::min((block + 1) << block_bits_, row_count_)};
}

void RowHistory::save(int64_t row, const char* value) {
  Block& block = blocks_[row >> block_bits_];
  if (!block.values)
    block.values = std::make_unique_for_overwrite<char[]>(most_saved_ * row_bytes_);
  std::memcpy(&block.values[block.rows.size() * row_bytes_], value, row_bytes_);
  block.rows.push_back(static_cast<int32_t>(row));
  saved_[row >> 6] |= uint64_t{1} << (row & 63);
  const Range all = rows_of(row >> block_bits_);
  if (std::ssize(block.rows) == most_saved_ && most_saved_ < all.size()) spill(all);
}

void RowHistory::spill(Range rows) {
  if (!file_) file_.emplace(spill_directory_);
  std::string whole(rows.size() * row_bytes_, '\0');
  read_in_block(rows, whole.data());
  file_->write(static_cast<int64_t>(rows.begin * row_bytes_), whole);
  release(rows);
  blocks_[rows.begin >> block_bits_].is_spilled = true;
}

void RowHistory::release(Range rows) {
  std::fill(saved_.begin() + rows.begin / 64, saved_.begin() + (rows.end + 63) / 64, UINT64_MAX);
  blocks_[rows.begin >> block_bits_] = {};
}

void RowHistory::before_update(std::span<const int32_t> rows) {
  const std::scoped_lock lock(mutex_);
  // Found first, so that their values can be asked for ahead.
  std::vector<int32_t> fresh;
  std::ranges::copy_if(rows, std::back_inserter(fresh),
                       [&](int32_t row) { return row >= 0 && row < row_count_ && !is_saved(row); });
  constexpr size_t kAhead = 16;
  for (size_t i = 0; i < fresh.size(); ++i) {
    __builtin_prefetch(live_row(fresh[std::min(i + kAhead, fresh.size() - 1)]));
    if (!is_saved(fresh[i])) save(fresh[i], live_row(fresh[i]));
  }
}

void RowHistory::set(Range rows, std::string_view bytes) {
  const std::scoped_lock lock(mutex_);
  for (int64_t row = rows.begin; row < rows.end;) {
    const int64_t block = row >> block_bits_;
    int64_t count = 1;
    if (file_ && blocks_[block].is_spilled) {
      count = std::min(rows.end, rows_of(block).end) - row;
      file_->write(static_cast<int64_t>(row * row_bytes_), bytes.substr(0, count * row_bytes_));
    } else if (std::memcmp(live_row(row), bytes.data(), row_bytes_) != 0) {
      save(row, bytes.data());
    }
    bytes.remove_prefix(count * row_bytes_);
    row += count;
  }
}

void RowHistory::read_in_block(Range rows, char* to) const {
  const Block& block = blocks_[rows.begin >> block_bits_];
  if (file_ && block.is_spilled) {
    file_->read(static_cast<int64_t>(rows.begin * row_bytes_), {to, rows.size() * row_bytes_});
    return;
  }
  // Saved rows may be changing, so the live ones are not even read.
  bool has_saved = false;
  for (int64_t begin = rows.begin, end = begin; begin < rows.end; begin = ++end) {
    while (end < rows.end && !is_saved(end)) ++end;
    std::memcpy(to + (begin - rows.begin) * row_bytes_, live_row(begin),
                (end - begin) * row_bytes_);
    has_saved |= end < rows.end;
  }
  for (size_t i = 0; has_saved && i < block.rows.size(); ++i) {
    if (const int64_t row = block.rows[i]; row >= rows.begin && row < rows.end)
      std::memcpy(to + (row - rows.begin) * row_bytes_, &block.values[i * row_bytes_], row_bytes_);
  }
}

void RowHistory::read(Range rows, char* to) const {
  const std::scoped_lock lock(mutex_);
  while (rows.size() > 0) {
    const Range part{rows.begin, std::min(rows.end, rows_of(rows.begin >> block_bits_).end)};
    read_in_block(part, to);
    to += part.size() * row_bytes_;
    rows.begin = part.end;
  }
}

void RowHistory::forget_before(int64_t row) {
  const std::scoped_lock lock(mutex_);
  const int64_t blocks = row == row_count_ ? std::ssize(blocks_) : row >> block_bits_;
  for (; forgotten_blocks_ < blocks; ++forgotten_blocks_) release(rows_of(forgotten_blocks_));
}

void RowHistories::follow(const std::string& key, const Tensor& tensor, const Tensor& table,
                          const std::string& spill_directory) {
  followed_[key] = {tensor, table.id(), spill_directory};
}

bool RowHistories::is_live(const checkpoint::Buffer& buffer) const {
  const auto found = followed_.find(buffer.key);
  return found != followed_.end() &&
         static_cast<void*>(found->second.tensor.address()) == buffer.bytes.data();
}

std::shared_ptr<RowHistory> RowHistories::begin(const std::string& key) {
  const auto found = followed_.find(key);
  if (found == followed_.end()) return nullptr;
  auto& [tensor, table_id, spill_directory, histories] = found->second;
  // Fresh memory costs several times the copy into it.
  if (const auto spare = std::ranges::find_if(histories, is_held_by_none);
      spare != histories.end()) {
    (*spare)->reset();
    return *spare;
  }
  return histories.emplace_back(std::make_shared<RowHistory>(tensor, spill_directory));
}

void RowHistories::before_update(const Tensor& table, const Tensor& ids) {
  for (auto& [key, followed] : followed_) {
    if (followed.table_id != table.id()) continue;
    std::erase_if(followed.histories, is_held_by_none);
    for (const auto& history : followed.histories)
      history->before_update({ids.data<int32_t>(), static_cast<size_t>(ids.rows())});
  }
}

}  // namespace lockstep::job
