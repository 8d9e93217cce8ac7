#pragma once

#include <sys/types.h>

#include <map>
#include <set>

#include "launcher/child_process.h"

namespace lockstep::launcher {

/// Makes this process the parent of every descendant whose own parent dies. So it can end all that
/// it started, daemons included, while signalling only its own children, whose ids are safe from
/// reuse. Children that it had before, as after a shell's `exec`, are left alone.
class Orphanage {
 public:
  Orphanage();
  Orphanage(const Orphanage&) = delete;
  Orphanage& operator=(const Orphanage&) = delete;
  ~Orphanage() { kill_all(); }

  /// Collects the children that have ended, but for `watched`, whose status someone else wants.
  std::map<pid_t, Termination> collect_ended(pid_t watched) const;
  /// The children that have not been collected, but for those that are left alone.
  std::set<pid_t> wards() const;
  /// Kills every descendant, and waits a few seconds at most for them to go.
  void kill_all() const;

 private:
  std::set<pid_t> spared_;
};

/// The children of a process, ended ones included.
std::set<pid_t> children_of(pid_t parent);

}  // namespace lockstep::launcher
