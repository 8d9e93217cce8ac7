#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/local_files.h"
#include "checkpoint/buffer.h"
#include "trainer/tensor/tensor.h"

// Copies of a table on the CPU that cost only the rows which change afterwards.

namespace lockstep::job {

/// What a live tensor held at one moment. A row is saved just before it first changes. Any thread
/// may read it meanwhile.
class RowHistory {
 public:
  /// A history that spills takes at most one part in so many of its tensor's memory.
  static constexpr int64_t kMemoryRatio = 64;

  /// Starts as the tensor is now. With a `spill_directory`, a large tensor's *blocks* of rows go to
  /// a scratch file there, each once too many of its rows have changed.
  RowHistory(Tensor live, std::string spill_directory);

  /// Starts again, and keeps its memory.
  void reset();
  /// Call before these rows of the tensor change. Those outside it are ignored.
  void before_update(std::span<const int32_t> rows);
  /// Makes it hold other values in rows that have not been saved or set so far.
  void set(Range rows, std::string_view bytes);

  void read(Range rows, char* to) const;
  /// Says that no earlier row will be read again.
  void forget_before(int64_t row);

 private:
  struct Block {
    /// Saved rows, and their values in the same order.
    std::vector<int32_t> rows;
    std::unique_ptr<char[]> values;
    bool is_spilled = false;
  };

  const char* live_row(int64_t row) const { return live_rows_ + row * row_bytes_; }
  bool is_saved(int64_t row) const { return ((saved_[row >> 6] >> (row & 63)) & 1) != 0; }
  Range rows_of(int64_t block) const;
  void save(int64_t row, const char* value);
  /// These three take rows of one block.
  void read_in_block(Range rows, char* to) const;
  void spill(Range rows);
  void release(Range rows);

  Tensor live_;
  const char* live_rows_;
  int64_t row_count_;
  size_t row_bytes_;
  int block_bits_;
  /// In a block, before it spills.
  int64_t most_saved_;
  std::string spill_directory_;

  mutable std::mutex mutex_;
  /// A bit for each row that needs no more care.
  std::vector<uint64_t> saved_;
  std::vector<Block> blocks_;
  int64_t forgotten_blocks_ = 0;
  /// Has each spilled row at its own offset.
  std::optional<ScratchFile> file_;
};

/// Starts histories of the tensors that change row by row, and keeps those up to date for as long
/// as anyone holds them.
class RowHistories {
 public:
  /// `tensor` changes only in the rows that an update of `table` changes.
  void follow(const std::string& key, const Tensor& tensor, const Tensor& table,
              const std::string& spill_directory);

  /// Whether it points at a followed tensor.
  bool is_live(const checkpoint::Buffer& buffer) const;
  /// Null unless the key is followed.
  std::shared_ptr<RowHistory> begin(const std::string& key);
  /// Must hear of every update of a followed table.
  void before_update(const Tensor& table, const Tensor& ids);

 private:
  struct Followed {
    Tensor tensor;
    uint64_t table_id;
    std::string spill_directory;
    std::vector<std::shared_ptr<RowHistory>> histories;
  };

  std::map<std::string, Followed> followed_;
};

}  // namespace lockstep::job
