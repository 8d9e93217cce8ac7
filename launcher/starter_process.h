#pragma once

#include <optional>
#include <string>

#include "launcher/child_process.h"
#include "launcher/output_pipe.h"

namespace lockstep::launcher {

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
