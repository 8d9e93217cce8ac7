#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "config/run_options.h"
#include "launcher/doctor/facts.pb.h"
#include "launcher/hosts/host_pool.h"
#include "launcher/hosts/mpirun.h"

// The first half of `launcher doctor`: gathering facts from every host. checks.h judges them.

namespace lockstep::launcher {

/// The set-up that `launcher doctor` is asked about.
struct Setup {
  HostOptions hosts;
  std::string trainer;
  std::string run_dir;
  config::DeviceChoice device = config::DeviceChoice::kAuto;
  bool share_gpu = false;
  bool allow_mixed_hardware = false;
  /// For each round of checks.
  Seconds patience{60};
};

/// What a program printed, which may be a part of its facts if it had trouble.
template <class Facts>
struct Answer {
  Facts facts;
  std::string trouble;
};

struct HostFacts {
  /// With the ranks that it is tried with.
  Host host;
  /// If not, `system.trouble` says why, and there are no facts.
  bool is_reached = false;
  Answer<SystemFacts> system;
  Answer<TrainerFacts> trainer;
  /// Whether the launcher sees what this host wrote.
  bool writes_arrive = false;

  bool runs_the_trainer() const { return is_reached && trainer.trouble.empty(); }
};

/// The run directory, as the launcher's own host sees it.
struct RunDirectoryFacts {
  std::string trouble;
  bool is_in_use = false;
  /// Of the largest one that it holds.
  uint64_t checkpoint_bytes = 0;
};

/// All that `launcher doctor` has learnt. Nothing in it is judged yet.
struct ClusterFacts {
  Setup setup;
  /// The launcher's.
  std::string build;
  /// Empty under srun. If it has trouble, no host was tried.
  std::optional<Answer<Mpirun>> mpirun;
  RunDirectoryFacts run_directory;
  std::vector<HostFacts> hosts;
  /// Among the hosts that run the trainer, if any does.
  std::optional<Answer<CollectiveFacts>> collectives;

  /// The placement of `collectives`.
  Hosts working_hosts() const {
    Hosts working;
    for (const HostFacts& node : hosts) {
      if (node.runs_the_trainer()) working.push_back(node.host);
    }
    return working;
  }
};

/// Tries on every host what a job would need there. What fails or hangs is a fact of the result,
/// and no error. It leaves no file or process behind, even if this process is killed.
///
/// This process must have one thread, and catch the stop signals, on which it throws.
ClusterFacts examine(const Setup& setup);

}  // namespace lockstep::launcher
