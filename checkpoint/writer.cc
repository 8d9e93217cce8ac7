#include "checkpoint/writer.h"

#include "checkpoint/draft.h"

namespace lockstep::checkpoint {

void write_checkpoint(FileSystem& files, Group& group, const std::string& path, Manifest manifest,
                      const std::vector<Buffer>& buffers, const Attachments& attachments,
                      size_t shard_bytes) {
  // The directory around `path` is not ours, and <path>.tmp may be anyone's.
  Draft draft(files, group, path, ".lockstep-new", std::move(manifest), buffers, attachments,
              shard_bytes);
  group.on_leader([&] { draft.start(); });
  try {
    const std::vector<std::string> receipts = group.gather([&] { return draft.write_shards(); });
    group.on_leader([&] { draft.commit(receipts); });
  } catch (const SharedError&) {
    if (group.is_leader()) draft.abandon();
    throw;
  }
}

void write_model(FileSystem& files, const std::string& path, Manifest manifest,
                 const std::vector<Buffer>& buffers, const Attachments& attachments) {
  write_checkpoint(files, solo_group(), path, std::move(manifest), buffers, attachments, SIZE_MAX);
}

}  // namespace lockstep::checkpoint
