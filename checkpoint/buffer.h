#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"
#include "base/row_split.h"

namespace lockstep::checkpoint {

/// Is given a run of rows, whose bytes last for the call.
using RowVisitor = std::function<void(Range rows, std::string_view bytes)>;

/// A tensor as serde sees it: memory that someone else owns, on the host unless a Fetch comes with
/// it.
struct Buffer {
  /// The tensor's own name, which a deep copy changes. Only the persistability rule reads it.
  std::string name;
  /// Its path in the model, such as "linear_0.weight", which a copy keeps. This is what is stored.
  std::string key;
  DType dtype = DType::kF32;
  /// Of the whole tensor.
  std::vector<int64_t> shape;
  std::span<char> bytes;
  /// For a sharded tensor: the rows that this rank holds.
  std::optional<RowSplit> split;
  /// If set, it copies held rows to the host, and `bytes` is not read. So a tensor can be written
  /// that is never in memory at once.
  std::function<void(Range rows, char* to)> read;

  /// How many are held. A scalar is one row.
  int64_t rows() const;
  size_t row_bytes() const;
  size_t size() const { return rows() * row_bytes(); }

  /// Some of the held rows, as a tensor of their own.
  Buffer part(Range rows) const;
  void copy_rows(Range rows, char* to) const;
  /// Goes through the held rows in order, a few MB at a time.
  void for_each_chunk(const RowVisitor& visit) const;
  /// Of a whole tensor: likewise for the rows that `owner` holds, by their local numbers and in no
  /// order. This tensor may be shorter than the owner's.
  void for_each_chunk_of(const RowSplit& owner, const RowVisitor& visit) const;
};

/// Buffers in host memory, and that memory.
struct LoadedTensors {
  std::vector<Buffer> buffers;
  std::vector<std::vector<char>> memory;
};

/// Copies of the buffers' held rows.
LoadedTensors load_into_memory(std::vector<Buffer> buffers);

/// Small files that are stored, and checked, along with the tensors: content by name.
using Attachments = std::map<std::string, std::string>;

/// How the keys start of what a checkpoint holds besides the model: the optimizer's state, the
/// averaged weights, the best weights so far, and the states that recurrent layers carry on.
inline constexpr std::string_view kOptimizerPrefix = "optimizer.";
inline constexpr std::string_view kAveragePrefix = "ema.";
inline constexpr std::string_view kBestPrefix = "best.";
inline constexpr std::string_view kCarriedPrefix = "carried.";

inline bool is_model_key(std::string_view key) {
  return !key.starts_with(kOptimizerPrefix) && !key.starts_with(kAveragePrefix) &&
         !key.starts_with(kBestPrefix) && !key.starts_with(kCarriedPrefix);
}

/// Stored bytes are not what was written. Unlike a failure to read them, this will not pass.
class DamagedError : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace lockstep::checkpoint
