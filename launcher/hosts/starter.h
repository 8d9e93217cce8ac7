#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launcher/hosts/hosts.h"
#include "launcher/hosts/slurm.h"
#include "launcher/process/child_process.h"

// The *starter* is the mpirun or srun that starts one process for each rank: its command, and its
// process.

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

Command start_command(const Site& site, const StartRequest& request);

/// The srun command for one step of `site.allocation`, with a file of its own in `site.scratch`.
/// Each rank sees all of the job's GPUs on its node, as NCCL and LOCAL_RANK need.
Command srun_command(const Site& site, const StartRequest& request);

/// A running mpirun or srun, and its *words*: what it, ssh and the processes that it starts have
/// printed. When a start fails, they are the only account of why.
class StarterProcess {
 public:
  /// Throws an InputError if it cannot be run.
  explicit StarterProcess(const Command& command);

  /// What it has printed since the last call. Never waits, and must be called now and then.
  std::string listen();
  /// Empty if it is still running after `timeout`.
  std::optional<Termination> wait(Seconds timeout) { return process_.wait(timeout); }
  void send(int signal) const { process_.send(signal); }
  void kill() const { send(SIGKILL); }

  const std::string& name() const { return name_; }
  /// What `listen` has heard, or the first of it if it is much.
  const std::string& words() const { return words_; }
  void forget_words() { words_.clear(); }

 private:
  std::string name_;
  OutputPipe pipe_;
  ChildProcess process_;
  std::string words_;
};

}  // namespace lockstep::launcher
