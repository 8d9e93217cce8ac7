#pragma once

#include <functional>
#include <future>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/group.h"
#include "checkpoint/draft.h"
#include "checkpoint/reader.h"
#include "run/run_directory.h"

namespace lockstep::checkpoint {

/// What one checkpoint holds. Every rank passes the same, but for its own rows of split buffers.
struct Content {
  Manifest manifest;
  std::vector<Buffer> buffers;
  Attachments attachments;
  /// Without it, the buffers must be host memory, and stay as they are until the save has ended.
  Fetch fetch;
  /// In a run with audits, it holds steps that none has followed.
  bool is_unaudited = false;
};

/// Which checkpoints a save leaves. It never prunes one that is marked as kept, is a link, has had
/// files added, or is misnamed; nor the newest that is not unaudited.
struct Retention {
  /// As `keep`, for a save that must prune nothing.
  static constexpr int kAll = std::numeric_limits<int>::max();

  /// How many of the newest, besides those that are never pruned.
  int keep = kAll;
  /// Multiples of this are marked as kept, unless it is 0.
  int64_t keep_every = 0;

  bool marks(int64_t step) const { return keep_every > 0 && step % keep_every == 0; }
};

/// Such as "step-000000200".
std::string name_of_step(int64_t step);
/// Empty unless `name_of_step` gives just that name.
std::optional<int64_t> step_of_name(std::string_view name);

/// Marks a checkpoint as never to be pruned.
void keep_for_good(FileSystem& files, const std::string& path);

/// The checkpoints of one run: a directory of step-000000200, step-000000400, ...
///
/// From the first save on, it holds a whole checkpoint at every instant, whenever the writer dies.
/// Only the job that holds the run's lock may call the functions that are not const. Those that
/// take a Group are collective.
class Store {
 public:
  Store(FileSystem& files, std::string directory, size_t shard_bytes = kDefaultShardBytes)
      : files_(&files), directory_(std::move(directory)), shard_bytes_(shard_bytes) {}
  /// Also records each save in the run directory, so that a start knows when it is missing.
  Store(FileSystem& files, const RunDirectory& run, size_t shard_bytes = kDefaultShardBytes)
      : files_(&files), directory_(run.checkpoints()), shard_bytes_(shard_bytes), run_(run) {}

  /// The paths of the checkpoints, by the steps that their names give.
  std::map<int64_t, std::string> by_step() const;
  /// The same paths, oldest first.
  std::vector<std::string> list() const;

  /// Starts to add the checkpoint for the manifest's step, or to replace it if there is one, and
  /// returns once each rank has copied its shards. Threads write them, and prune once they are
  /// durable. Rank 0 calls `before_commit`, on such a thread, before the checkpoint comes into
  /// sight.
  ///
  /// The ranks must agree twice on the way, which they do in `advance_save` and `finish_save`.
  /// Those are also where a failure is thrown, on all ranks.
  void begin_save(
      Group& group, Content content, Retention retention,
      std::function<void()> before_commit = [] {});
  /// Says that a save will begin soon, which then stalls the caller less. It will copy its part of
  /// `common_bytes`, which all ranks hold, and all of `own_bytes`.
  void expect_save(const Group& group, size_t common_bytes, size_t own_bytes);
  /// Moves a save on if it can, and never waits for the disk.
  void advance_save(Group& group);
  /// Waits for a save to end. `begin_save` does so too.
  void finish_save(Group& group);
  bool is_saving() const { return save_ != nullptr; }
  /// Whether `begin_save` would have to wait for more than its copy.
  bool is_busy() const { return is_saving() || snapshot_memory_.is_preparing(); }

  /// A whole save.
  void save(Group& group, const Manifest& manifest, const std::vector<Buffer>& buffers,
            Retention retention, const Attachments& attachments = {});

  /// After the group has failed: lets the threads of a save end, and forgets it.
  void abandon_save() { save_.reset(); }
  /// A whole save by the survivor `rank` alone, whatever other ranks may still be writing.
  void save_alone(int rank, Content content, Retention retention);

  /// After a clean audit of what followed from the checkpoint of `step`.
  void mark_as_audited(int64_t step);
  /// After a failed audit: sets aside the checkpoints that are newer than every audited one.
  /// Returns the step of the newest that is left, or 0.
  int64_t set_aside_unaudited();

  /// Clears away what interrupted saves have left. No save may be under way.
  void tidy();

 private:
  struct Save {
    Draft draft;
    int64_t step = 0;
    Retention retention;
    std::function<void()> before_commit;
    bool is_unaudited = false;
    bool is_committing = false;
    /// Last, so that its thread ends before the rest goes.
    std::future<std::string> stage;
  };

  void begin_draft(Group& group, Content content, Retention retention,
                   std::function<void()> before_commit, std::string_view scratch_suffix);
  void end_stage(Group& group);
  void commit(Save& save, const std::vector<std::string>& receipts);
  void prune(int64_t newest, Retention retention);
  std::string path_of(int64_t step) const { return join_path(directory_, name_of_step(step)); }

  FileSystem* files_;
  std::string directory_;
  size_t shard_bytes_;
  std::optional<RunDirectory> run_;
  SnapshotMemory snapshot_memory_;
  std::unique_ptr<Save> save_;
};

}  // namespace lockstep::checkpoint
