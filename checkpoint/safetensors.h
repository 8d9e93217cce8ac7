#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_system.h"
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
/// bytes. The header depends on their types and shapes alone.
struct EncodedFile {
  std::string header;
  std::vector<std::string_view> data;
  /// Of the entries, in the same order.
  std::vector<std::string> names;
};

EncodedFile encode_safetensors(const Entries& entries,
                               const std::map<std::string, std::string>& metadata = {});

/// The result points into `file`. Throws a DamagedError, naming `path`, if the file is malformed.
Entries decode_safetensors(std::string_view file, const std::string& path);

/// What a header says of a tensor, whose type need not be one of ours.
struct Place {
  std::string dtype;
  std::vector<int64_t> shape;
  /// Among the bytes that follow the header. They are in order, and otherwise unchecked.
  size_t begin = 0;
  size_t end = 0;
};

using Places = std::map<std::string, Place>;

/// Of the JSON that follows a file's first 8 bytes. Throws as `decode_safetensors` does.
Places decode_safetensors_header(std::string_view header, const std::string& path);

/// Of a file whose entries are all of our types, and fill it. Here the places are in the file.
/// Throws likewise.
Places locate_safetensors(const ReadableFile& file, const std::string& path);

/// The size of such a tensor. Empty if a dimension is negative or the product overflows.
std::optional<size_t> byte_size(DType dtype, const std::vector<int64_t>& shape);

}  // namespace lockstep::checkpoint
