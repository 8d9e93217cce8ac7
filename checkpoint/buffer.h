#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"

namespace lockstep::checkpoint {

/// A tensor as serde sees it: host memory that someone else owns.
struct Buffer {
  /// The tensor's own name, which a deep copy changes. Only the persistability rule reads it.
  std::string name;
  /// Its path in the model, such as "linear_0.weight", which a copy keeps. This is what is stored.
  std::string key;
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  std::span<char> bytes;
};

/// Small files that are stored, and checked, along with the tensors: content by name.
using Attachments = std::map<std::string, std::string>;

/// Keys of the optimizer's state start with this.
inline constexpr std::string_view kOptimizerPrefix = "optimizer.";

/// Stored bytes are not what was written. Unlike a failure to read them, this will not pass.
class DamagedError : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace lockstep::checkpoint
