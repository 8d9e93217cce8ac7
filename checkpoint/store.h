#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/group.h"
#include "checkpoint/reader.h"
#include "checkpoint/writer.h"

namespace lockstep::checkpoint {

/// The checkpoints of one run: a directory of step-000000200, step-000000400, ...
///
/// From the first save on, it holds a whole checkpoint at every instant, whenever the writer dies.
/// Only the job that holds the run's lock may call the functions that take a Group. They are
/// collective.
class Store {
 public:
  Store(FileSystem& files, std::string directory, size_t shard_bytes = kDefaultShardBytes)
      : files_(&files), directory_(std::move(directory)), shard_bytes_(shard_bytes) {}

  /// The paths of the checkpoints, oldest first.
  std::vector<std::string> list() const;

  /// Adds the checkpoint for the manifest's step. Once that is durable, removes all but the newest
  /// `keep`.
  void save(Group& group, const Manifest& manifest, const std::vector<Buffer>& buffers, int keep,
            const Attachments& attachments = {});

  /// Calls `load` on the newest checkpoint. If that finds damage on any rank, all ranks warn and go
  /// on to the next older one. Once one has loaded, the damaged ones are renamed to *.damaged, and
  /// what an interrupted save left behind is removed.
  ///
  /// Returns false if there are no checkpoints. Throws if all are damaged, since starting again
  /// from step 1 is not what anyone wants.
  bool load_newest(Group& group, const std::function<void(const Reader&)>& load);

 private:
  void remove_scratch();

  FileSystem* files_;
  std::string directory_;
  size_t shard_bytes_;
};

}  // namespace lockstep::checkpoint
