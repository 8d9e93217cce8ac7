#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "launcher/process/child_process.h"
#include "launcher/process/subreaper.h"

namespace lockstep::launcher {

/// Brings a stop signal to a rank, once. The rank's own process may be a shell script around the
/// program that has something to save, and a shell passes no signal on: it dies of most, and sits
/// out a SIGINT until its command has ended.
class StopDelivery {
 public:
  /// Sends the signal. The subreaper must be this process's, and outlive this object.
  StopDelivery(int signal, ChildProcess& rank, const Subreaper& subreaper);

  int signal() const { return signal_; }
  /// Takes the ends of the orphans that have been collected.
  void note_ends(const std::map<pid_t, Termination>& ends);

  /// Call it again and again once the rank's own process has ended. It signals the *heirs*, which
  /// that process has left behind, and is empty until they have ended too. Then it says how the
  /// rank as a whole has ended: a script's commands speak for it.
  std::optional<Termination> settle(const Termination& own_end);
  bool is_waiting_for_heirs() const { return is_waiting_for_heirs_; }

 private:
  void send_once(pid_t process, int signal);

  int signal_;
  const Subreaper& subreaper_;
  /// What a script was running when the signal came.
  std::set<pid_t> commands_;
  std::vector<Termination> command_ends_;
  std::set<pid_t> signalled_;
  std::set<pid_t> with_handler_;
  bool is_waiting_for_heirs_ = false;
};

}  // namespace lockstep::launcher
