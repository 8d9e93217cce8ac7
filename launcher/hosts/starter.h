#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "launcher/hosts/hosts.h"
#include "launcher/hosts/slurm.h"
#include "launcher/process/child_process.h"

// The *starter* is the mpirun or srun that starts one process for each rank: its command, and its
// process. Ranks on this host that need no MPI are started directly.

namespace lockstep::launcher {

/// What starts processes on a job's hosts.
enum class Starter { kLocalMpirun, kMpirunOverSsh, kSrun };

/// Where and how processes start.
struct Site {
  Starter starter = Starter::kLocalMpirun;
  /// Ranks are numbered in its order.
  Hosts placement;
  /// A directory on this host that outlives the command.
  std::string scratch;
  /// Even when a trial's starter is killed, it leaves nothing on this host outside `scratch`.
  bool is_trial = false;
  /// For srun.
  Allocation allocation;

  /// Whether every process starts on the launcher's own host.
  bool is_this_host() const {
    return starter == Starter::kLocalMpirun ||
           (starter == Starter::kSrun && placement.size() == 1 &&
            placement[0].name == allocation.own_node);
  }
};

struct StartRequest {
  /// It passes through the starter's own parsing, so it must hold nothing from the user.
  std::vector<std::string> program;
  /// NAME=value for every rank, or empty.
  std::string variable;
  bool needs_mpi = false;
  bool needs_gpus = true;
};

/// Gives its rank to a process that is started directly.
inline constexpr const char* kTaskVariable = "LOCKSTEP_TASK";

Command start_command(const Site& site, const StartRequest& request);

/// That command, or else one for each rank. Throws an InputError, with the cure, if the ranks need
/// an mpirun and there is none.
std::vector<Command> start_commands(const Site& site, const StartRequest& request);

/// The srun command for one step of `site.allocation`, with a file of its own in `site.scratch`.
/// Each rank sees all of the job's GPUs on its node, as NCCL and LOCAL_RANK need.
Command srun_command(const Site& site, const StartRequest& request);

/// A running mpirun or srun, and its *words*: what it, ssh and the processes that it starts have
/// printed. When a start fails, they are the only account of why.
class StarterProcess {
 public:
  /// Several commands are ranks that start directly. Throws an InputError if one cannot be run.
  explicit StarterProcess(const std::vector<Command>& commands);

  /// What it has printed since the last call. Never waits, and must be called now and then.
  std::string listen();
  /// Empty if it is still running after `timeout`. Of several, the end of any counts.
  std::optional<Termination> wait(Seconds timeout);
  void send(int signal) const;
  void kill() const { send(SIGKILL); }

  const std::string& name() const { return name_; }
  bool is_direct() const { return name_ != "mpirun" && name_ != "srun"; }
  /// What `listen` has heard, or the first of it if it is much.
  const std::string& words() const { return words_; }
  void forget_words() { words_.clear(); }

 private:
  std::string name_;
  OutputPipe pipe_;
  std::list<ChildProcess> processes_;
  std::string words_;
};

}  // namespace lockstep::launcher
