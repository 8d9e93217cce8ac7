#pragma once

#include <string>
#include <vector>

#include "base/clock.h"
#include "base/group.h"

namespace lockstep::comm {

/// All ranks of this job, joined by MPI. This is the control plane, on GPU machines too.
///
/// A process that no mpirun or srun started is a world of one and never starts MPI, which would
/// cost it a daemon and a third of a second. A process may create only one World.
class World final : public Group {
 public:
  World();

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  std::vector<std::string> exchange(std::string_view message) override;
  std::string all_to_all(std::string_view messages) override;

  /// The host of every rank.
  const std::vector<std::string>& hosts() const { return hosts_; }
  /// The ranks on this host, in order.
  std::vector<int> local_ranks() const;
  /// This rank's place among them.
  int local_rank() const;

  /// The longest that any wait for other ranks may take.
  Seconds timeout() const { return timeout_; }
  void set_timeout(Seconds timeout) { timeout_ = timeout; }

  /// Waits for every rank to get here and shuts MPI down. If that hangs, exits with `code`.
  /// A rank that has lost its peers just exits instead, and mpirun ends the others.
  void leave(ExitCode code);

 private:
  void note_own_error(std::string_view message) override;

  int rank_ = 0;
  int size_ = 1;
  bool uses_mpi_ = false;
  Seconds timeout_{600};
  std::vector<std::string> hosts_;
};

}  // namespace lockstep::comm
