#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/local_files.h"
#include "checkpoint/safetensors.h"

// The safetensors files of a Hugging Face folder. Every error names
// the file and the cause.

namespace lockstep::huggingface {

/// One such file.
class WeightFile {
 public:
  /// Reads the header, and checks that the file is long enough for it.
  explicit WeightFile(std::string path);

  const std::string& path() const { return path_; }
  const checkpoint::Places& places() const { return places_; }

  /// Throws unless the file has the tensor in this shape, as F32, F16 or BF16.
  void check(const std::string& name, const std::vector<int64_t>& shape) const;

  /// Converts elements of a checked tensor, from `first` on. Throws if one is not finite.
  void read(const std::string& name, size_t first, std::span<float> values) const;

 private:
  void open();
  void read_header();
  void copy(size_t offset, std::span<char> bytes) const;

  std::string path_;
  FileDescriptor file_;
  size_t size_ = 0;
  size_t data_offset_ = 0;
  checkpoint::Places places_;
};

/// The names of the shards that an index lists, each once.
std::vector<std::string> parse_shard_names(std::string_view index, const std::string& path);

/// A folder's model.safetensors, or else the shards of its index.
class WeightFiles {
 public:
  explicit WeightFiles(const std::string& folder);

  /// The file or the index, for messages.
  const std::string& path() const { return path_; }
  /// Null if none has a tensor of this name.
  const WeightFile* file_with(const std::string& name) const;

 private:
  std::string path_;
  std::vector<WeightFile> files_;
};

}  // namespace lockstep::huggingface
