#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/file_system.h"
#include "checkpoint/buffer.h"
#include "checkpoint/manifest.h"

namespace lockstep::checkpoint {

/// A checkpoint or a model directory. Whatever finds a file missing or altered throws a
/// DamagedError that names it.
class Reader {
 public:
  using Put = std::function<void(char* to, const char* from, size_t bytes)>;

  /// Reads the manifest.
  Reader(FileSystem& files, std::string path);

  FileSystem& files() const { return *files_; }
  const std::string& path() const { return path_; }
  const Manifest& manifest() const { return manifest_; }
  /// A model has weights alone, and none of the other state that training needs.
  bool is_model() const;
  /// Whether the best weights are tensors of their own, under kBestPrefix. They are not in a model,
  /// nor if they are just the weights that training goes on from.
  bool has_best_apart() const;
  /// The size of all shards together.
  uint64_t size() const;

  /// Checks every byte.
  void verify() const;

  /// Fills the held rows of the persistable `buffers` by key, and leaves the others alone. Throws
  /// an InputError, before it fills any, if one is not stored or is stored with another shape.
  /// Buffers that are not host memory need `put`, which copies to them from there.
  void restore(const std::vector<Buffer>& buffers, const Put& put = nullptr) const;

  /// The tensors whose keys are `wanted`, in stored order.
  LoadedTensors load(const std::function<bool(const std::string& key)>& wanted) const;

  Attachments attachments() const;

  /// Null if there is no such key.
  const StoredTensor* find(const std::string& key) const;

 private:
  std::string read_file(std::string_view name) const;
  std::string read_checked(const Shard& shard) const;

  FileSystem* files_;
  std::string path_;
  Manifest manifest_;
};

/// Such as "F32[3, 64]".
std::string describe(const StoredTensor& tensor);

}  // namespace lockstep::checkpoint
