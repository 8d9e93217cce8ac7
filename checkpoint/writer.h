#pragma once

#include <string>
#include <vector>

#include "base/file_system.h"
#include "base/group.h"
#include "checkpoint/buffer.h"
#include "checkpoint/manifest.h"

namespace lockstep::checkpoint {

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
