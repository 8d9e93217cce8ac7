#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/buffer.h"

namespace lockstep::checkpoint {

struct Entry {
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  std::string_view bytes;
};

/// The content of a safetensors file, by name.
using Entries = std::map<std::string, Entry>;

/// A safetensors file, ready to write: `header`, then each of `data`. Equal entries give equal
/// bytes.
struct EncodedFile {
  std::string header;
  std::vector<std::string_view> data;
};

EncodedFile encode_safetensors(const Entries& entries);

/// The result points into `file`. Throws a DamagedError, naming `path`, if the file is malformed.
Entries decode_safetensors(std::string_view file, const std::string& path);

/// The size of such a tensor. Empty if a dimension is negative or the product overflows.
std::optional<size_t> byte_size(DType dtype, const std::vector<int64_t>& shape);

}  // namespace lockstep::checkpoint
