#pragma once

#include <cstddef>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <vector>
#include "base/file_system.h"
#include "base/group.h"
#include "checkpoint/buffer.h"
#include "checkpoint/manifest.h"

namespace lockstep::checkpoint {

/// How buffers, wherever they are, are copied to host memory.
struct Fetch {
  std::function<void(char* to, const char* from, size_t bytes)> copy;
  /// If set, the copies are done only when this returns.
  std::function<void()> wait;
  /// If set, makes host memory quick to copy to, for as long as the result lives.
  std::function<std::shared_ptr<void>(char* memory, size_t bytes)> pin;
};

/// Host memory for snapshots. Fresh pages cost several times the copy into them, so it is kept
/// between snapshots, and can be made ready ahead of the first.
class SnapshotMemory {
 public:
  /// Has a thread fetch the pages for `bytes`, unless there is memory already.
  void prepare(size_t bytes);
  bool is_preparing() const;
  char* reserve(size_t bytes, const Fetch& fetch = {});

 private:
  std::shared_ptr<char> bytes_;
  std::shared_ptr<void> pin_;
  size_t capacity_ = 0;
  /// Last, so that its thread ends before the memory goes.
  std::future<void> preparation_;
};

/// One rank's view of a directory of tensors that is being written. It appears whole and durable,
/// or not at all, if the ranks call these in order and agree between the calls:
///
///   start (one rank), write_shards (all ranks), commit (one rank)
///
/// None uses the group, so each may run on any thread.
class Draft {
 public:
  /// What a file holds, by the names of its entries.
  using Pieces = std::map<std::string, Buffer>;

  /// Cuts the persistable buffers into files, by size alone, so that the files do not depend on
  /// the number of ranks. All ranks must pass the same content, except that each passes and writes
  /// its own shards of the split buffers, which are all split alike. With `shard_bytes` at SIZE_MAX
  /// none may be split, and the one file is model.safetensors.
  Draft(FileSystem& files, const Group& group, std::string path, std::string_view scratch_suffix,
        Manifest manifest, const std::vector<Buffer>& buffers, Attachments attachments,
        size_t shard_bytes);

  /// Where the files are until the commit.
  const std::string& scratch() const { return scratch_; }

  /// Copies what this rank will write, after which the buffers may change. Those with a `read` are
  /// left to it, and it must go on giving the rows as they are now.
  void snapshot(const Fetch& fetch, SnapshotMemory& memory);

  void start() const;
  /// Writes and syncs this rank's shards, and returns a receipt for `commit`. Throws a
  /// DivergedError rather than store a value that is not finite.
  std::string write_shards() const;
  /// Takes every rank's receipt. A directory that is already at the path is replaced, as
  /// `replace_directory` does it.
  void commit(const std::vector<std::string>& receipts);

  /// After a failure: gives the space back as far as it can, since the disk may be full.
  void abandon() const;

 private:
  FileSystem& files_;
  std::string path_;
  std::string scratch_;
  Manifest manifest_;
  Attachments attachments_;
  /// By name.
  std::map<std::string, Pieces> own_files_;
};

inline constexpr size_t kDefaultShardBytes = size_t{64} << 20;

/// Writes the persistable `buffers` and `manifest` as the new directory `path`, which appears whole
/// and durable or not at all. Its parent must exist.
///
/// Collective: every rank passes the same content and writes some of the shards. Shards are cut by
/// size alone, so the files do not depend on the number of ranks. Throws a DivergedError rather
/// than store a value that is not finite.
void write_checkpoint(FileSystem& files, Group& group, const std::string& path, Manifest manifest,
                      const std::vector<Buffer>& buffers, const Attachments& attachments = {},
                      size_t shard_bytes = kDefaultShardBytes);

/// Likewise, by this process alone, with all buffers in one model.safetensors. Replaces a model
/// that is already at `path`, as `replace_directory` does it.
void write_model(FileSystem& files, const std::string& path, Manifest manifest,
                 const std::vector<Buffer>& buffers, const Attachments& attachments = {});

}  // namespace lockstep::checkpoint
