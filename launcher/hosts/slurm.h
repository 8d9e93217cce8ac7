#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/hosts/hosts.h"

// Reading a Slurm allocation, and deciding how many ranks go on each of its nodes.

namespace lockstep::launcher {

/// What Slurm has granted a job.
struct Allocation {
  /// Each node with its tasks.
  Hosts tasks;
  /// If the job names none, Slurm counts a task for each CPU.
  bool names_task_count = false;
  /// Of each node that has any.
  std::map<std::string, int> gpus;
  /// What else the job asked for with --gres, such as "nic:1".
  std::vector<std::string> other_resources;
  /// The node that this process is on. Empty on a login host, where salloc may have started it.
  std::string own_node;

  int gpus_on(const std::string& node) const;
  /// Each node that has GPUs, with a slot for each.
  Hosts gpu_slots() const;
};

/// How `read_allocation` learns things.
struct SlurmSource {
  std::function<std::optional<std::string>(const char* name)> variable;
  /// The lines that `scontrol` prints for these arguments.
  std::function<std::vector<std::string>(const std::vector<std::string>& arguments)> scontrol;
  std::string host;
  /// The title of the daemon above this process, such as "slurmstepd: [7.batch]", if it is known.
  std::string step_daemon;
};

/// Empty outside an allocation, and in a task of srun, which has only its own host to fill. The
/// shell of salloc is no such task. Throws an Error.
std::optional<Allocation> read_allocation(const SlurmSource& source);
/// The same, of this process.
std::optional<Allocation> read_allocation();

/// What the flags ask for.
struct RankWish {
  /// --nproc.
  std::optional<int> ranks;
  /// False with --device cpu.
  bool may_use_gpus = true;
};

/// Whether the ranks run beside the launcher as they would outside Slurm, which needs no srun.
bool stays_on_this_host(const Allocation& allocation, const RankWish& wish);

/// The slots for srun to fill in order: the job's tasks if it names them and their GPUs suffice, or
/// else its GPUs if those do.
Hosts choose_slots(const Allocation& allocation, const RankWish& wish);

/// A warning if `ranks` would leave GPUs idle or have too few; otherwise empty.
std::string gpu_mismatch(const Allocation& allocation, const RankWish& wish, int ranks);

}  // namespace lockstep::launcher
